"""report.html: one page with no scripts, which fetches nothing."""

import base64
import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from html import escape

import numpy as np
from PIL import Image

from nnet._support.errors import Error, printable
from nnet._support.text import figure
from nnet.data.sources import Source, describe
from nnet.formats.cfg.text import cfg_text
from nnet.learner.learner import Learner
from nnet.learner.saving import current_settings
from nnet.models.summary import layer_table
from nnet.report.charts import agreement_chart, line_chart
from nnet.report.drawing import annotate, as_picture, overlay
from nnet.report.history import History, logged_key
from nnet.report.pictures import sheet
from nnet.tasks.scoring import Details, Mistake, name_of
from nnet.vision.images import as_image

REFRESH_SECONDS = 10
MOST_IN_MATRIX, MOST_ROWS = 30, 100  # classes
MOST_CHARTS = 12  # of measurements
THUMBNAIL, BOXED_THUMBNAIL = 128, 256  # pixels

STYLE = """
body { font: 14px/1.4 system-ui, sans-serif; color: #222 }
body { max-width: 1320px; margin: 24px auto; padding: 0 16px }
h1 { margin: 0; font-size: 22px; overflow-wrap: anywhere }
h2 { margin: 24px 0 8px; font-size: 16px }
p { margin: 4px 0 16px; color: #555; overflow-wrap: anywhere }
dl, .row { display: flex; flex-wrap: wrap; gap: 8px; margin: 0 }
.apart { gap: 0 40px } .apart > section:last-child { flex: 1 1 420px }
dl div { background: #f2f5f8; padding: 8px 16px; border-radius: 6px }
dt { color: #555 } dd { margin: 0; font-size: 20px }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: 3px 8px; text-align: right; font-weight: normal; white-space: nowrap }
th { color: #555; max-width: 160px; overflow: hidden; text-overflow: ellipsis }
.matrix td { min-width: 20px; text-align: center; border: 1px solid white }
.matrix thead th { writing-mode: sideways-lr; text-align: left; max-height: 120px }
.matrix thead td { font-weight: bold; vertical-align: bottom } .latest { margin: 12px 0 0 }
.matrix thead tr + tr td { text-align: right }
figure { margin: 0 4px 8px 0; width: min-content; min-width: 128px }
figcaption { font-size: 12px; overflow-wrap: anywhere }
figure img { display: block; border-radius: 4px; margin-bottom: 4px }
small { display: block; color: #777 }
pre { background: #f2f5f8; padding: 12px; overflow: auto; border-radius: 6px }
summary { margin-top: 24px; font-weight: bold; font-size: 16px; cursor: pointer }
"""


def _text(words: object) -> str:
    return escape(printable(str(words)))


@dataclass(frozen=True)
class Page:
    """A run's report. `ending` says how the run ended, once it has. `details` are those of the
    validation at `details_step`."""

    learner: Learner
    history: History
    details: Details
    details_step: int
    valid: Source | None
    ending: str | None

    def html(self) -> str:
        name, cfg = _text(self.learner.file.name), self._settings_text()
        refresh = f'<meta http-equiv="refresh" content="{REFRESH_SECONDS}">' * (not self.ending)
        parts = [
            '<!DOCTYPE html><html lang="en"><head><meta charset="utf-8">',
            '<meta http-equiv="Content-Security-Policy" content="default-src \'none\'; '
            "img-src data:; style-src 'unsafe-inline'\">",
            f'<meta name="viewport" content="width=device-width">{refresh}',
            f"<title>{name}</title><style>{STYLE}</style></head><body><h1>{name}</h1>",
            *self._summary(),
            '<h2>Curves</h2><div class="row">',
            *self._charts(),
            '</div><div class="row apart">',
            *self._classes(),
            *self._measured(),
            *self._mistakes(),
            f"</div><details><summary>Layers</summary><pre>{escape(layer_table(self.learner.model.graph))}</pre></details>",
            f"<details><summary>Cfg</summary><pre>{escape(cfg)}</pre></details></body></html>\n",
        ]
        return "\n".join(parts)

    def _settings_text(self) -> str:
        settings = current_settings(self.learner)
        if self.learner.has_cfg:
            return cfg_text(settings)
        return "\n".join(f"{key}={value}" for key, value in settings.keys().items())

    @property
    def _titles(self) -> dict[str, str]:
        """The title of each metric, by its key in the log. The loss comes first."""
        titles = dict(self.learner.task.metric_titles)
        return ({"valid_loss": "validation loss"} if titles.pop("loss", "") else {}) | titles

    def _summary(self) -> Iterator[str]:
        record, metric = self.learner.state, self.learner.task.metric
        latest = self.history.latest
        data = f" of {_text(record.data)}" * bool(record.data)
        yield (
            f"<p>Step {latest['step']:,} of {record.length:,} after "
            f"{timedelta(seconds=round(latest['seconds']))}, on {record.images:,} images{data}; "
            f"{_text(self.ending or 'running')}.</p>"
        )
        best, validated = self.history.best, self.history.validated
        if best:
            yield f"<h2>Best checkpoint: step {best['step']:,}</h2>"
            title = self.learner.task.metric_titles[metric]
            yield f"<p>best.safetensors, chosen by its {title} on {best['images']:,} "
            yield "validation images.</p><dl>"
            first = logged_key(metric)
            for key in (key for key in dict.fromkeys((first, *self._titles)) if key in best):
                yield f"<div><dt>{self._titles[key]}</dt><dd>{figure(best[key])}</dd></div>"
            yield "</dl>"
        if validated and validated is not best:
            scores = (
                f"{self._titles[k]} {figure(validated[k])}" for k in self._titles if k in validated
            )
            yield f'<p class="latest">Latest, at step {validated["step"]:,}: '
            yield f"{', '.join(scores)}.</p>"

    @property
    def _when(self) -> str:
        """Words that say which validation the details come from."""
        if self.details_step == self.history.best.get("step"):
            return "of the best checkpoint"
        return f"at step {self.details_step:,}"

    def _charts(self) -> Iterator[str]:
        points = {key: curve.points for key, curve in self.history.curves.items()}
        batch, losses = self.learner.recipe.batch, [y for _, y in points.get("loss", ())]
        is_steep = bool(losses) and max(losses) > 20 * min(losses) > 0
        best = self.history.best.get("step")
        curves = {"training": points.get("loss", []), "validation": points.get("valid_loss", [])}
        measure = "loss, on a log scale" if is_steep else "loss"
        yield line_chart("Loss", measure, curves, is_steep, marked=best)
        if scores := {
            self._titles[key]: points[key]
            for key in self._titles
            if key in points and key != "valid_loss"
        }:
            yield line_chart("Validation", "score", scores, marked=best)
        yield line_chart("Schedule", "learning rate", {"": points.get("learning_rate", [])})
        speeds = [
            (step, batch / seconds) for step, seconds in points.get("seconds", ()) if seconds > 0
        ]
        yield line_chart("Speed", "images a second", {"": speeds}, from_zero=True)

    def _classes(self) -> Iterator[str]:
        confusion, rows, names = (
            self.details.confusion,
            self.details.per_class,
            self.learner.model.names,
        )
        if confusion is not None and self.learner.model.classes <= MOST_IN_MATRIX:
            yield f"<section><h2>Confusions {self._when}</h2>"
            yield from _matrix(
                confusion, [name_of(n, names) for n in range(self.learner.model.classes)]
            )
        elif confusion is not None:
            wrong = sorted(((-n, *pair) for pair, n in confusion.items() if pair[0] != pair[1]))
            cells = [
                (name_of(a, names), name_of(b, names), -n) for n, a, b in wrong[:MOST_IN_MATRIX]
            ]
            yield f"<section><h2>Commonest confusions {self._when}</h2>"
            yield from _table(("true", "predicted", "images"), cells)
        elif rows:
            _, _, count, *keys = rows[0]
            weakest = sorted(rows, key=lambda row: (row[keys[-1]] is None, row[keys[-1]]))
            titles = self.learner.task.column_titles
            yield f"<section><h2>Classes {self._when}, weakest first</h2>"
            yield from _table(
                ("", count, *(titles.get(key, key) for key in keys)),
                [(r["name"], r[count], *(figure(r[k]) for k in keys)) for r in weakest[:MOST_ROWS]],
            )
        else:
            return
        yield "</section>"

    def _measured(self) -> Iterator[str]:
        if measured := self.details.measured:
            yield f'<section><h2>Predicted against true {self._when}</h2><div class="row">'
            yield from (
                agreement_chart(name, pairs.tolist())
                for name, pairs in list(measured.items())[:MOST_CHARTS]
            )
            yield "</div></section>"

    def _mistakes(self) -> Iterator[str]:
        if (
            self.valid is None
            or not self.details.mistakes
            or len(self.learner.model.input_shape) != 3
        ):
            return
        legend = ", with the labelled boxes in white" * self.learner.task.targets.has_boxes
        legend += ": the true mask, and the predicted one" * (
            self.details.mistakes[0].mask is not None
        )
        yield f'<section><h2>Worst mistakes {self._when}{legend}</h2><div class="row">'
        for mistake in self.details.mistakes:
            with suppress(Error, OSError):  # a picture is not worth the run
                place = describe(self.valid, mistake.item)
                yield (
                    f'<figure title="{_text(place)}">'
                    f'<img alt="" src="{self._thumbnail(self.valid, mistake)}">'
                    f"<figcaption>{_text(mistake.caption)}<small>{_text(place.rpartition('/')[2])}</small>"
                    "</figcaption></figure>"
                )
        yield "</div></section>"

    def _thumbnail(self, source: Source, mistake: Mistake) -> str:
        (image, target), has_boxes = source[mistake.item], self.learner.task.targets.has_boxes
        picture = as_picture(as_image(image), self.learner.model.preprocess.pixel_range)
        factor = (BOXED_THUMBNAIL if has_boxes or mistake.mask is not None else THUMBNAIL) / max(
            picture.size
        )
        width, height = (max(1, round(side * factor)) for side in picture.size)
        picture = picture.resize((width, height), Image.Resampling.NEAREST if factor > 2 else None)
        if has_boxes:
            shown = [p | {"box": np.multiply(p["box"], (width, height) * 2)} for p in mistake.boxes]
            annotate(picture, shown, truths=np.reshape(target, (-1, 5)), captions=len(shown) <= 5)
        if (
            mistake.mask is not None
            and (truth := self.learner.task.mask_to_draw(target)) is not None
        ):
            picture = sheet([overlay(picture.copy(), mask) for mask in (truth, mistake.mask)])
        picture.save(file := io.BytesIO(), "JPEG", quality=85)
        return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()


def _table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> Iterator[str]:
    yield "<table><tr>" + "".join(f"<th>{title}</th>" for title in header) + "</tr>"
    for row in rows:
        yield "<tr>" + "".join(f"<td>{_text(cell)}</td>" for cell in row) + "</tr>"
    yield "</table>"


def _matrix(counts: Mapping[tuple[int, int], int], names: list[str]) -> Iterator[str]:
    titles = [f'<th title="{_text(name)}">{_text(name)}</th>' for name in names]
    yield '<table class="matrix"><thead>'
    yield f'<tr><td></td><td colspan="{len(names)}">predicted</td></tr>'
    yield f"<tr><td>true</td>{''.join(titles)}</tr></thead>"
    for true, title in enumerate(titles):
        row, cells = [counts.get((true, predicted), 0) for predicted in range(len(names))], []
        for predicted, count in enumerate(row):
            colour = "0,114,178" if predicted == true else "213,94,0"
            share = count / max(1, sum(row))
            cells.append(
                f'<td style="background:rgba({colour},{0.6 * share**0.5:.2f})">{count or ""}</td>'
            )
        yield f"<tr>{title}{''.join(cells)}</tr>"
    yield "</table>"
