import re

import pytest

from benchmarks import publish


@pytest.mark.parametrize("page", publish.pages(), ids=lambda page: page.name)
def test_tables_are_those_of_the_results_and_links_lead_somewhere(page):
    text = page.read_text(encoding="utf-8")
    assert publish.with_fresh_tables(text) == text, "run: python -m benchmarks.publish"
    assert [link for link in re.findall(r"\]\(([^)#:]+)[)#]", text) if not (page.parent / link).exists()] == []
