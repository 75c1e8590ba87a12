"""What `check --watch` needs: noticing edits, and results that still hold."""
