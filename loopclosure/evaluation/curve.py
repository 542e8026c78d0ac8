"""The precision-recall curve as a picture."""

from pathlib import Path

from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from loopclosure.errors import OutputError
from loopclosure.evaluation.scoring import Score
from loopclosure.files import replacing


def draw_curve(result: Score, path: Path) -> None:
    if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise OutputError(f"cannot tell a picture format from the name {path}; end it in .png, .svg or .pdf")
    figure = Figure(figsize=(6, 4.2), dpi=130, layout="constrained")
    axes = figure.subplots()
    axes.plot(result.curve.recall, result.curve.precision, label="each score threshold")
    axes.plot(result.best_recall, 100, "s", clip_on=False, label=f"recall at 100% precision: {result.best_recall:.1f}%")
    axes.plot(result.recall, result.precision, "o", clip_on=False, label=f"accepted loops: recall {result.recall:.1f}%")
    axes.set(xlabel="recall (%)", ylabel="precision (%)", xlim=(0, 102), ylim=(0, 102))
    axes.grid(alpha=0.3)
    axes.legend(loc="lower left")
    with replacing(path) as temporary:
        figure.savefig(temporary)
