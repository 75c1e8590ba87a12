"""Where in the user's code something happened."""

Frame = tuple[str, int, str]  # file, line, function
Stack = tuple[Frame, ...]  # the user's frames, innermost first
