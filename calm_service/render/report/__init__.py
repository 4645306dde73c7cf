"""One HTML page that needs no network and no matplotlib."""
