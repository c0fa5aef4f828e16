"""The Loads tab, in headless Chromium against the real API server."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.airflow.cluster import PASSWORD

pytestmark = [pytest.mark.airflow, pytest.mark.xdist_group("cluster")]
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
expect.set_options(timeout=30_000)


@pytest.fixture
def page(cluster, missing):
    chromium = shutil.which("chromium") or missing("chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        page = browser.new_page(viewport={"width": 1500, "height": 900}, locale="en-US")
        requested = []
        page.on("request", lambda request: requested.append((request.frame.url, request.url)))
        yield page
        browser.close()
    assert [url for frame, url in requested if "etl-craft" in frame and not url.startswith(cluster.url)] == []


def open_tab(page, cluster, dag_id):
    page.goto(f"{cluster.url}/dags/{dag_id}")
    page.locator("input[name=username]").fill("admin")
    page.locator("input[name=password]").fill(PASSWORD)
    page.locator("button[type=submit]").click()
    page.wait_for_url(lambda url: "/auth/" not in url)
    page.goto(f"{cluster.url}/dags/{dag_id}")
    page.locator(f"a[href$='/dags/{dag_id}/plugin/loads']").first.click()
    return page.frame_locator("iframe")


def test_the_tab_charts_each_run_and_highlights_stale_rows(cluster, page):
    cluster.trigger("charted", 2, rows="(1, 'a'), (2, 'b')").wait()
    cluster.trigger("charted", 1, rows="(1, 'old'), (3, 'c')").wait()
    tab = open_tab(page, cluster, "charted")
    expect(tab.locator("h2")).to_have_text(["live.charted"])
    expect(tab.get_by_role("img")).to_have_count(2)
    titles = [bar.get_attribute("title").rpartition(": ")[2] for bar in tab.get_by_role("img").all()]
    assert titles == ["1 inserted, 0 updated, 0 deleted", "2 inserted, 0 updated, 0 deleted"]
    cells = tab.locator("tr.stale td").all_inner_texts()
    assert cells[:2] + cells[3:] == ["merge", "SCD1_MERGE", "2", "1", "0", "0", "0", "0", "1", "3"]

    expect(tab.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
    page.emulate_media(color_scheme="dark")
    expect(tab.locator("body")).to_have_css("background-color", "rgb(12, 18, 34)")


def test_names_are_shown_as_text(cluster, page):
    cluster.trigger("marked_up").wait()
    tab = open_tab(page, cluster, "marked_up")
    expect(tab.locator("h2")).to_have_text(['live."<img src=x onerror=alert(1)>"'])
    expect(tab.locator("img")).to_have_count(0)


def test_a_dag_without_loads_says_how_to_get_some(cluster, page):
    cluster.unpause("airports")
    expect(open_tab(page, cluster, "airports").locator("main")).to_contain_text("has not run yet")


def test_someone_who_is_not_signed_in_sees_no_data(cluster, page):
    cluster.trigger("marked_up").wait()
    page.goto(f"{cluster.url}/etl-craft/loads.html?dag_id=marked_up")
    expect(page.locator("main")).to_have_text("You are not signed inSign in to Airflow, then reload this page.")
