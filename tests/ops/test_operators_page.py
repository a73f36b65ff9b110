from docs.write_operators import PAGE, page


def test_the_page_of_operators_is_current():
    assert PAGE.read_text() == page(), "run: python docs/write_operators.py"
