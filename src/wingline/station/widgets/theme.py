"""The station's themes. A color constant names a role, which `get_color` resolves when drawing."""

from typing import Literal

from PyQt5.QtGui import QColor, QPalette
from PyQt5.QtWidgets import QApplication

type ThemeName = Literal["dark", "sunlight"]

CARD_BACKGROUND, BASE_BACKGROUND = "card", "base"
TEXT, MUTED, BORDER = "text", "muted", "border"
ACCENT, SUCCESS, WARNING, ERROR = "accent", "success", "warning", "error"

# Role: (dark, sunlight)
_COLORS = {
    "window": ("#12161c", "#dfe3e8"),
    CARD_BACKGROUND: ("#1c222b", "#ffffff"),
    BASE_BACKGROUND: ("#0d1116", "#f4f5f2"),
    "button": ("#2b3441", "#f0f2f5"),
    "selection": ("#1769aa", "#0049a3"),
    "disabled": ("#5d6979", "#7c8591"),
    TEXT: ("#e6ebf2", "#000000"),
    MUTED: ("#93a0b2", "#2f3742"),
    BORDER: ("#323c4a", "#59626e"),
    ACCENT: ("#3fa9f5", "#0049a3"),
    SUCCESS: ("#46d18a", "#005c26"),
    WARNING: ("#ffb547", "#7d4200"),
    ERROR: ("#ff6161", "#a80000"),
    "searched": ("#46d18a", "#00a344"),
    "gap": ("#ff8a3d", "#e04e00"),
    "terrain-low": ("#1e3a2c", "#a9c4a0"),
    "terrain-high": ("#706854", "#cdc2ad"),
    "map-land": ("#1a2027", "#f4f1e8"),
    "map-vegetation": ("#1b3026", "#cfe4bd"),
    "map-water": ("#17395a", "#9cc4ee"),
    "map-building": ("#39434f", "#c4bcb0"),
    "map-road": ("#8794a5", "#3d3d3d"),
    "map-path": ("#b09468", "#8a4b14"),
    "map-other": ("#4d5866", "#9c958a"),
    "vehicle-0": ("#3fa9f5", "#0049a3"),
    "vehicle-1": ("#ff8fb1", "#a8005a"),
    "vehicle-2": ("#5fe0e0", "#005c63"),
    "vehicle-3": ("#c792ea", "#5d1fa8"),
    "vehicle-4": ("#d6e06a", "#525700"),
    "vehicle-5": ("#9aa9ff", "#26268f"),
    "vehicle-6": ("#e8b98f", "#70401c"),
    "vehicle-7": ("#9fe0a4", "#1f5c14"),
}
_VEHICLE_COLOR_COUNT = 8

_STYLE_SHEET = """
QWidget {{ font-size: 12px; }}
QFrame#card {{ background: {card}; border-radius: 6px; }}
QLabel#heading {{ color: {muted}; font-size: 11px; font-weight: bold; }}
QLabel#muted {{ color: {muted}; }}
QLabel#metric {{ font-size: 17px; font-weight: bold; }}
QLabel#alert {{ font-size: 14px; font-weight: bold; padding: 4px 8px; border-radius: 4px;
    background: {card}; }}
QLabel#alert[is_new="true"][tone="error"] {{ background: #c2150b; color: white; }}
QLabel#alert[is_new="true"][tone="warning"] {{ background: #ffc23d; color: black; }}
QTabBar {{ font-size: 13px; }}
QTabBar::tab {{ color: {muted}; padding: 8px 14px; border: 0;
    border-bottom: 2px solid transparent; }}
QTabBar::tab:hover {{ color: {text}; }}
QTabBar::tab:selected {{ color: {text}; border-bottom-color: {accent}; }}
QPushButton {{ background: {button}; border: 1px solid {border}; border-radius: 4px;
    padding: 5px 10px; }}
QPushButton:hover, QPushButton:focus {{ border-color: {accent}; }}
QPushButton:checked, QPushButton:pressed, QPushButton#primary {{ background: {selection};
    color: white; }}
QPushButton#primary {{ font-weight: bold; }}
QPushButton#command {{ font-size: 13px; font-weight: bold; padding: 6px 14px; }}
QPushButton:disabled, QPushButton#primary:disabled {{ background: {window}; color: {disabled}; }}
QAbstractItemView, QPlainTextEdit {{ border: 0; background: {base}; }}
QAbstractItemView::item:selected {{ background: {selection}; color: white; }}
QHeaderView {{ background: {card}; }}
QListWidget::indicator:unchecked {{ border: 1px solid {muted}; border-radius: 2px; }}
QHeaderView::section {{ background: {card}; color: {muted}; border: 0; padding: 4px 2px; }}
QScrollBar {{ background: transparent; width: 8px; height: 8px; }}
QScrollBar::handle {{ background: {border}; border-radius: 4px; min-height: 24px;
    min-width: 24px; }}
QScrollBar::add-line, QScrollBar::sub-line {{ width: 0; height: 0; }}
QScrollBar::add-page, QScrollBar::sub-page, QSplitter::handle {{ background: transparent; }}
QProgressBar {{ background: {base}; border: 0; max-height: 6px; }}
QProgressBar::chunk {{ background: {accent}; }}
QToolTip {{ background: {card}; color: {text}; border: 1px solid {border}; }}
""" + "".join(
    f'QLabel[tone="{role}"], #muted[tone="{role}"] {{{{ color: {{{role}}}; }}}}\n'
    for role in (TEXT, MUTED, ACCENT, SUCCESS, WARNING, ERROR)
)

_theme_name: ThemeName | None = None


def get_theme_name() -> ThemeName | None:
    return _theme_name


def get_color(color: str | QColor) -> QColor:
    """Resolve a role in the current theme. Any other value is a literal color."""
    if isinstance(color, str) and color in _COLORS:
        return QColor(_COLORS[color][_theme_name == "sunlight"])
    return QColor(color)


def get_vehicle_color(index: int) -> str:
    return f"vehicle-{index % _VEHICLE_COLOR_COUNT}"


def apply_opacity(color: str | QColor, opacity: float) -> QColor:
    result = get_color(color)
    result.setAlphaF(opacity)
    return result


def select_theme(name: ThemeName) -> None:
    """Set the colors and the palette. Widgets also need the new `build_style_sheet`."""
    global _theme_name
    _theme_name = name
    palette = QPalette(get_color("button"), get_color("window"))
    for role in (QPalette.Text, QPalette.WindowText, QPalette.ButtonText):
        palette.setColor(role, get_color(TEXT))
        palette.setColor(QPalette.Disabled, role, get_color("disabled"))
    palette.setColor(QPalette.Disabled, QPalette.Button, get_color(CARD_BACKGROUND))
    palette.setColor(QPalette.Base, get_color(BASE_BACKGROUND))
    palette.setColor(QPalette.Highlight, get_color("selection"))
    palette.setColor(QPalette.HighlightedText, QColor("white"))
    palette.setColor(QPalette.PlaceholderText, get_color("disabled"))
    QApplication.setPalette(palette)


def build_style_sheet() -> str:
    return _STYLE_SHEET.format_map({role: get_color(role).name() for role in _COLORS})
