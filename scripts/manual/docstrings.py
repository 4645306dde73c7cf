"""A Griffe extension for docstrings that are put together when their module is imported."""

import inspect

import griffe


class ComputedDocstrings(griffe.Extension):
    def on_class(self, *, cls: griffe.Class, **_: object) -> None:
        if "__doc__" in cls.members:
            text = inspect.getdoc(griffe.dynamic_import(cls.path))
            cls.docstring = griffe.Docstring(text, parent=cls)
