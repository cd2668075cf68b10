"""Finds things in the console, as its user would."""

from playwright.sync_api import Locator, Page

from harness.wait import eventually


def card(page: Page, title: str) -> Locator:
    return page.get_by_role("region", name=title, exact=True)


def row(page: Page, text: str) -> Locator:
    return page.locator("tbody tr", has_text=text)


def navigate(page: Page, view: str) -> None:
    page.get_by_role("navigation", name="Views").get_by_role("link", name=view).click()


def wait_header(page: Page, *words: str) -> None:
    """Waits until the header has these badges, and no other."""
    __tracebackhide__ = True

    def has_words() -> bool:
        assert page.locator("#standing .badge").all_inner_texts() == list(words), page.locator("#app").inner_text()
        return True

    eventually(has_words, what=f"the header to say {words}")


def confirm(page: Page, button: str, answer: str | None = None) -> None:
    """Presses a button, and then the one in its dialog, which by default has the same text."""
    page.get_by_role("button", name=button, exact=True).click()
    page.get_by_role("dialog").get_by_role("button", name=answer or button, exact=True).click()
    page.get_by_role("dialog").wait_for(state="detached")
