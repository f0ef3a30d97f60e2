"""A library that ships a default policy, which a site or an application can override."""

from importlib.resources import files

from clpolicy import bind_roles


class Filters:
    def __init__(self, *layers, context=None):
        """`layers` are the application's policies; `context` is its own pyopencl Context."""
        default = files(__name__) / "default.yaml"
        self.roles = bind_roles([default, *layers], context=context)

    def invert(self, image):
        return (1 - self.roles["filters"].take(image)).get()
