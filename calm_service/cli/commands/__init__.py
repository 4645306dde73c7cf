"""One module for each command. It defines `app`, and its name is the command's."""
