"""The methods that show a model: text, plots and a notebook's view."""


class ModelViews:
    """Each method imports its view when called, so that scoring alone loads none of them."""
