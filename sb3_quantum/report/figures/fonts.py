"""Fonts for letters that Matplotlib's own lacks, such as Chinese ones in a setting's name."""

from contextlib import suppress
from functools import cache

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

FONT = "DejaVu Sans"  # Matplotlib ships it


def families_for(text: str) -> list[str]:
    """The usual font, and after it the installed ones that have the other letters of ``text``."""
    families = [_family_with(letter) for letter in sorted(set(text))]
    return list(dict.fromkeys([FONT, *filter(None, families)]))


def missing_letters(text: str) -> str:
    """The letters of ``text`` that no installed font has."""
    return "".join(letter for letter in dict.fromkeys(text) if _family_with(letter) is None)


def drawable(text: str) -> str:
    """Replace each letter that no font has with its code point. Matplotlib would draw all of them as the same box."""
    return "".join(letter if _family_with(letter) else f"<{ord(letter):X}>" for letter in text)


@cache
def _family_with(letter: str) -> str | None:
    """The name of a font that has ``letter``, which is registered with Matplotlib if need be."""
    if letter.isspace() or font_manager.get_font(font_manager.findfont(FONT)).get_char_index(ord(letter)):
        return FONT
    for file, font in _installed():
        if font.get_char_index(ord(letter)):
            # Register it with the regular weight, whatever its own is. Matplotlib would warn about any other.
            font_manager.fontManager.ttflist.append(font_manager.FontEntry(fname=file, name=font.family_name, size="scalable"))
            return font.family_name
    return None


@cache
def _installed() -> list[tuple[str, FT2Font]]:
    """Each scalable font with its file: TrueType ones first, and regular sans-serif ones before others."""
    fonts = []
    # Matplotlib's own list is as old as its cache, so it lacks any font that was installed since.
    for file in font_manager.findSystemFonts():
        with suppress(OSError, RuntimeError):  # a damaged font
            if (font := FT2Font(file)).scalable:
                fonts.append((file, font))
    return sorted(fonts, key=lambda entry: _preference(*entry))


def _preference(file: str, font: FT2Font) -> tuple[bool, bool, bool, str]:
    return not _is_truetype(font), "Bold" in file, "Serif" in file, file


def _is_truetype(font: FT2Font) -> bool:
    """Matplotlib embeds a font with PostScript outlines as if it had TrueType ones, of which PDF checkers complain."""
    profile = font.get_sfnt_table("maxp")
    return profile is not None and profile["version"] == (1, 0)
