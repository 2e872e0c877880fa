"""Drive the window with mouse and keyboard events, and through its dialogs."""

import time
from contextlib import contextmanager

from PyQt5.QtCore import QEvent, QPoint, QPointF, Qt, QTimer
from PyQt5.QtGui import QKeySequence, QMouseEvent
from PyQt5.QtTest import QTest
from PyQt5.QtWidgets import (
    QAction,
    QApplication,
    QComboBox,
    QFileDialog,
    QLineEdit,
    QPushButton,
    QWidget,
)


class GuiDriver:
    def __init__(self, qtbot, window):
        self.qtbot, self.window = qtbot, window

    def wait_until(self, condition, timeout_s=60):
        """Run the event loop until `condition()` is true, and return its value."""
        deadline_s = time.monotonic() + timeout_s
        while not (value := condition()):
            assert time.monotonic() < deadline_s, (
                f"timeout_s={timeout_s} expired; status message: {self.window.message_label.text()}"
            )
            self.qtbot.wait(20)
        return value

    def wait_for_message(self, substring):
        self.wait_until(lambda: substring in self.window.message_label.text())

    def select_tab(self, title, bar=None):
        bar = bar or self.window.tab_bar
        if title in (titles := [bar.tabText(index) for index in range(bar.count())]):
            QTest.mouseClick(bar, Qt.LeftButton, pos=bar.tabRect(titles.index(title)).center())
        else:
            self.trigger_menu_item(title)
        QApplication.processEvents()
        return self.window.tabs.get(title)

    def trigger_menu_item(self, text):
        actions = self.window.findChildren(QAction)
        next(action for action in actions if action.text().replace("&", "") == text).trigger()

    def press_key(self, key):
        """Send `key` to the widget that has the keyboard focus."""
        QTest.keyClick(self.window.focusWidget(), key)

    def press_keys(self, keys):
        self.window.activateWindow()
        self.wait_until(self.window.isActiveWindow)
        QTest.keySequence(self.window, QKeySequence(keys))

    def click_button(self, text, parent=None):
        button = self._find_enabled_widget(
            QPushButton, parent, lambda b: b.text().replace("&", "") == text
        )
        QTest.mouseClick(button, Qt.LeftButton)

    def find_field(self, label, parent=None):
        return self._find_enabled_widget(
            QWidget, parent, lambda widget: widget.accessibleName() == label
        )

    def set_field_value(self, label, text, parent=None):
        field = self.find_field(label, parent)
        if isinstance(field, QComboBox):
            target = [field.itemText(index) for index in range(field.count())].index(text)
            while field.currentIndex() != target:
                QTest.keyClick(field, Qt.Key_Down if target > field.currentIndex() else Qt.Key_Up)
        else:
            self.type_text(field, text)

    def type_text(self, field, text):
        field.selectAll()
        QTest.keyClick(field, Qt.Key_Delete)
        QTest.keyClicks(field, str(text))
        QTest.keyClick(field, Qt.Key_Return)

    def click_at(self, widget, point_px):
        QTest.mouseClick(widget, Qt.LeftButton, pos=QPoint(*map(round, point_px)))

    def drag(self, widget, start_px, end_px):
        start, end = (QPoint(*map(round, point_px)) for point_px in (start_px, end_px))
        QTest.mousePress(widget, Qt.LeftButton, pos=start)
        for point in ((start + end) / 2, end):
            buttons = Qt.NoButton, Qt.LeftButton, Qt.NoModifier
            QApplication.sendEvent(widget, QMouseEvent(QEvent.MouseMove, QPointF(point), *buttons))
        QTest.mouseRelease(widget, Qt.LeftButton, pos=end)

    @contextmanager
    def respond_to_dialogs(self, *responses):
        """Respond to each dialog in order with a button's text, a path, or a callback."""
        pending, handled, timer = list(responses), [], QTimer()

        def respond_to_dialog():
            dialog = QApplication.activeModalWidget()
            if not dialog or not pending or dialog in handled:
                return
            handled.append(dialog)
            response = pending.pop(0)
            if isinstance(dialog, QFileDialog):
                dialog.findChild(QLineEdit, "fileNameEdit").setText(str(response))
                dialog.accept()
            elif callable(response):
                response(dialog)
            else:
                self.click_button(response, dialog)

        timer.timeout.connect(respond_to_dialog)
        timer.start(10)
        yield
        self.wait_until(lambda: not pending)
        timer.stop()

    def _find_enabled_widget(self, widget_type, parent, matches):
        def find_widgets():
            widgets = (parent or self.window).findChildren(widget_type)
            return [w for w in widgets if matches(w) and w.isVisible() and w.isEnabled()]

        return self.wait_until(find_widgets)[0]
