"""`tfthaw.GraphBuilder`."""

from tfthaw.api.model import Model
from tfthaw.builder.graph import Builder
from tfthaw.graph.bound_model import BoundModel
from tfthaw.wording import counted


class GraphBuilder(Builder):
    """Builds a model from Python. A wrong op, attribute, dtype or shape raises at the line that adds it."""

    def build(self) -> Model:
        """The model so far, in memory. It runs and exports like a loaded one, and saves as a SavedModel."""
        return Model(BoundModel(self.model_file()))

    def __repr__(self) -> str:
        return f"<GraphBuilder: {counted(len(self.body.nodes), 'node')}>"
