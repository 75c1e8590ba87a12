"""Stand-ins for chips: small native libraries, and what builds and loads them."""
