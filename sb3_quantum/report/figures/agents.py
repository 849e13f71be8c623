"""Figures of what goes on inside one agent."""

import io

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from mpl_toolkits.mplot3d import Axes3D
from PIL import Image

from sb3_quantum.analysis import Diagnostics
from sb3_quantum.report.figures.style import COLOURS, FigureStyle, add_legend, steps_axis
from sb3_quantum.report.q_values import QSurface, QVersusReturn


def latents(style: FigureStyle, title: str, ranges: pd.DataFrame) -> Figure:
    """Draw one run's rows of ``latent_ranges``: all latents together by step, and each by itself at the last step."""
    figure, by_step, by_latent = style.two_panels(height=2, sharey=True)
    extremes = ranges.groupby("step").agg({"min": "min", "max": "max"})  # (steps, 2)
    medians = ranges.pivot_table("median", "step", "latent")  # (steps, latents)
    marker = "." if len(extremes) < 15 else ""
    extreme_lines = by_step.plot(extremes.index, extremes, color=COLOURS[0], marker=marker)
    median_lines = by_step.plot(medians.index, medians, color=COLOURS[1], linewidth=0.5, marker=marker, markersize=2)
    legend: dict[str, Artist] = {"least and greatest value": extreme_lines[0], "a latent's median": median_lines[0]}
    by_step.set_xlim(left=0)
    steps_axis(by_step)

    last = ranges[ranges["step"] == ranges["step"].max()]
    by_latent.vlines(last["latent"], last["min"], last["max"], color=COLOURS[0], linewidth=min(60 / len(last), 2))
    by_latent.plot(last["latent"], last["median"], ".", color=COLOURS[1])
    by_latent.set_xlabel(f"latent, at step {last['step'].iloc[0]:,}")
    by_latent.xaxis.set_major_locator(MaxNLocator(integer=True))

    for axes in (by_step, by_latent):
        legend["within ±π"] = axes.axhspan(-np.pi, np.pi, color=COLOURS[2], alpha=0.12, linewidth=0)
    by_step.set_ylabel("value of the latents")
    if style.is_narrow:  # side by side, the panels share one label
        by_latent.set_ylabel("value of the latents")
    figure.suptitle(style.title(title))
    add_legend(figure, legend)
    return figure


def diagnostics(style: FigureStyle, title: str, result: Diagnostics) -> Figure:
    """Draw the entanglement through one episode, and the Fourier amplitudes in each latent."""
    figure, in_play, spectrum = style.two_panels(height=2)
    if result.entanglement is None:
        in_play.set_visible(False)
    else:
        in_play.plot(result.entanglement, color=COLOURS[0], linewidth=0.6)
        in_play.set(xlabel="step of the episode", ylabel="Meyer-Wallach measure", ylim=(-0.02, 1.02))
        in_play.xaxis.set_major_locator(MaxNLocator(5, integer=True))

    if result.spectrum is None or len(result.spectrum.frequencies) < 2:
        spectrum.set_visible(False)
    else:
        # The constant, at frequency 0, would dwarf the rest.
        frequencies = result.spectrum.frequencies[1:]
        amplitudes = result.spectrum.amplitudes[:, 1:]  # (latents, frequencies)
        quantity = f"amplitude of {'Q' if result.spectrum_of == 'Q' else 'the outputs'}"
        if len(frequencies) == 1:
            spectrum.bar(range(len(amplitudes)), amplitudes[:, 0], color=COLOURS[1])
            spectrum.set(xlabel=f"latent, at frequency {frequencies[0]:g}", ylabel=quantity)
        else:
            mesh = spectrum.pcolormesh(range(len(amplitudes)), frequencies, amplitudes.T, shading="nearest", vmin=0)
            spectrum.set(xlabel="latent", ylabel="frequency")
            spectrum.set_yticks(frequencies[:: len(frequencies) // 8 + 1])
            figure.colorbar(mesh, label=quantity)
        spectrum.grid(visible=False)
        spectrum.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    figure.suptitle(style.title(title))
    return figure


def surfaces(style: FigureStyle, title: str, near: QSurface, wide: QSurface) -> Figure:
    """Draw each action's Q over the range that two features have in an episode, and over a wide one."""
    figure, *panels = style.two_panels(height=3, subplot_kw={"projection": "3d"})
    actions = [f"action {name}" if name.isdigit() else name for name in near.actions]
    colours = COLOURS if len(actions) <= len(COLOURS) else colormaps["turbo"](np.linspace(0, 1, len(actions)))
    for axes, extent, surface in zip(panels, ("the range seen", "a wide range"), (near, wide), strict=True):
        assert isinstance(axes, Axes3D)
        x, y = np.meshgrid(surface.x, surface.y, indexing="ij")
        for index in range(len(actions)):
            axes.plot_surface(x, y, surface.q[..., index], color=colours[index], alpha=0.6, linewidth=0)
        axes.set(xlabel=f"feature {surface.features[0]}", ylabel=f"feature {surface.features[1]}", title=f"Q over {extent}")
        axes.set_box_aspect(None, zoom=0.85)
        for axis in (axes.xaxis, axes.yaxis, axes.zaxis):
            axis.set_major_locator(MaxNLocator(4))
            axis.set_tick_params(pad=0)
    figure.suptitle(style.title(title))
    add_legend(figure, {action: Patch(color=colour) for action, colour in zip(actions, colours, strict=False)})
    return figure


def q_and_return(style: FigureStyle, title: str, result: QVersusReturn) -> Figure:
    """Draw the predicted Q beside the return received, above the screens at its peaks."""
    table = result.table
    n_screens = len(result.screens)
    screen_height = min(1.4 * style.width / max(n_screens, 3), 1.7) + 0.1
    heights = [2.0, screen_height] if n_screens else [2.0]
    figure = style.figure(sum(heights))
    above, *below = figure.subfigures(len(heights), height_ratios=heights, squeeze=False)[:, 0]

    axes = above.add_subplot()
    (return_line,) = axes.plot(table["step"], table["return"], color=COLOURS[1], linewidth=0.7)
    (q_line,) = axes.plot(table["step"], table["q"], color=COLOURS[0], linewidth=0.7)
    axes.set(title=style.title(title), xlabel="step of the episode", ylabel="unscaled reward")
    axes.margins(y=0.15)

    # A number links each peak to its screen.
    for number, (step, screen) in enumerate(result.screens.items(), start=1):
        axes.annotate(str(number), (step, table["q"][step]), (0, 4), textcoords="offset points", ha="center")
        picture = below[0].add_subplot(1, n_screens, number)
        picture.imshow(Image.open(io.BytesIO(screen)), interpolation="none")
        picture.set_title(str(number) if style.is_narrow else f"{number}: step {step:,}", fontsize=7, pad=2)
        picture.set_axis_off()
    add_legend(figure, {"discounted return received": return_line, "predicted Q of the action taken": q_line})
    return figure
