from dataclasses import replace

import pytest

from tests.fleet.exports.incidents import MARKUP_TEXT
from tests.support import require_program
from wingline.fleet.exports import SearchResults, export_incident, read_results, report, to_report


@pytest.mark.slow
def test_a_browser_shows_the_report_without_other_files(incident, tmp_path):
    sync_api = pytest.importorskip("playwright.sync_api")
    export_incident(incident, path := tmp_path / "report.html")
    with sync_api.sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=require_program("chromium")).new_page()
        urls = []
        page.on("request", lambda request: urls.append(request.url))
        page.goto(path.as_uri())
        assert [url for url in urls if not url.startswith("data:")] == [path.as_uri()]
        assert page.locator("h3").all_inner_texts()[::3] == [MARKUP_TEXT, "person 2-1"]
        assert page.evaluate("[...document.images].map(each => each.naturalWidth)") == [64] * 4
        assert f"Note: {MARKUP_TEXT}" in page.locator("table").inner_text()
        searched = page.locator("#searched").bounding_box()
        for marker in page.locator("#map a circle").all():
            assert 0 < marker.bounding_box()["x"] - searched["x"] < searched["width"]
        page.locator("#map a circle").last.click()
        assert page.locator("article:target h3").inner_text() == MARKUP_TEXT


def test_the_searched_area_is_stated_in_hectares(incident):
    # Three footprints, 56 m by 31.5 m, are 50 m apart and move 6 m north.
    assert "<b>0.6 ha</b>searched" in to_report(read_results(incident)).decode()


def test_a_long_report_keeps_the_confirmed_sightings_and_says_what_it_omits(incident, monkeypatch):
    monkeypatch.setattr(report, "MAX_LISTED_SIGHTINGS", 1)
    results = read_results(incident)
    page = to_report(replace(results, sightings=results.sightings[::-1])).decode()
    assert "lists 1 of 4 sightings" in page and 'id="sighting-1-1"' in page


def test_an_empty_search_has_a_report():
    assert b"No positions were recorded" in to_report(SearchResults("\ud800", []))
