"""The pictures that the commands draw, for Python."""

from backpass.pictures.charts import write_curves
from backpass.pictures.images import filters, write_grid

__all__ = ["filters", "write_curves", "write_grid"]
