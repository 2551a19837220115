"""The component that model.yaml puts between a reader and a writer."""

from plugboard.component import Component, IOController


class Total(Component):
    """Gives one total for each order."""

    io = IOController(inputs=["quantity", "price"], outputs=["total"])

    async def step(self) -> None:
        self.total = round(self.quantity * self.price, 2)
