"""Self-contained HTML reports: no script, and nothing loaded from elsewhere."""

from collections.abc import Sequence

from synergy_ml.base.progress import Progress
from synergy_ml.modeling.evaluation import Evaluation
from synergy_ml.modeling.model import Model
from synergy_ml.modeling.prediction import Prediction
from synergy_ml.report import accuracy, plots, predictions
from synergy_ml.report.figures import rendered
from synergy_ml.report.markup import figure, page, paragraphs, table, text
from synergy_ml.report.sheets import Sheet

_MOST_PICTURES = 200


def prediction_page(
    found: Sequence[Prediction], model: Model, max_slowdown: float | None, progress: Progress
) -> str:
    pictures = plots.prediction_pictures(found, model)
    assumptions = [
        f"<li><b>{text(picture.name)}</b>{f', line {each.line}' if each.line else ''}: "
        f"{text(each.message)} <code>{text(each.flag or '')}</code></li>"
        for picture, prediction in zip(pictures, found, strict=True)
        for each in prediction.features.assumptions
    ]
    parts = [
        paragraphs(predictions.kernel_warnings(found), "warning"),
        _table(predictions.prediction_sheet(found, model), pictures),
        paragraphs(predictions.prediction_notes(found, model, max_slowdown), "note"),
        _figures(pictures, progress),
    ]
    if assumptions:
        parts.append(f"<h2>What the analysis assumed</h2><ul>{''.join(assumptions)}</ul>")
    return _page(f"Predicted clocks for {len(found)} kernel(s)", model, parts)


def evaluation_page(evaluation: Evaluation, progress: Progress) -> str:
    pictures = plots.evaluation_pictures(evaluation)
    parts = [
        paragraphs(accuracy.evaluation_warnings(evaluation), "warning"),
        paragraphs([accuracy.summary_heading(evaluation)]),
        table(accuracy.summary_sheet(evaluation)),
        paragraphs(accuracy.evaluation_notes(evaluation), "note"),
        "<h2>Each kernel</h2>",
        _table(accuracy.kernel_sheet(evaluation), pictures),
        _figures(pictures, progress),
    ]
    return _page(f"Evaluation of the model {evaluation.model.name}", evaluation.model, parts)


def _table(sheet: Sheet, pictures: Sequence[plots.Picture]) -> str:
    """A first cell that names a picture links to it."""
    shown = enumerate(pictures[:_MOST_PICTURES])
    return table(sheet, {picture.name: f"kernel-{at}" for at, picture in shown})


def _figures(pictures: Sequence[plots.Picture], progress: Progress) -> str:
    shown, parts = pictures[:_MOST_PICTURES], ["<h2>Curves</h2>"]
    if len(shown) < len(pictures):
        parts.append(paragraphs([f"The first {len(shown)} of {len(pictures)} kernels."], "note"))
    for at, picture in enumerate(shown):
        progress("Drawing curves", at, len(shown))
        described = f"Time and energy over the clock for {picture.name}: {picture.caption}"
        parts.append(figure(rendered(plots.draw([picture]), "svg"), described, f"kernel-{at}"))
    return "\n".join(parts)


def _page(title: str, model: Model, parts: Sequence[str]) -> str:
    about = [f"Method: {model.card.method}. Data: {model.card.data}", *model.card.notes]
    line = paragraphs([predictions.model_line(model)], "warning" if model.card.estimated else "")
    return page(title, [line, *parts, "<h2>The model</h2>", paragraphs(about, "note")])
