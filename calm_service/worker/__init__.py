"""The Python side of `calm serve`: it loads models, learns from feedback and starts the server."""
