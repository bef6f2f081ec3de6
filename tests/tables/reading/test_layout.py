import pytest

from deconfuse.core.errors import InputError
from deconfuse.tables.reading.grid import Grid
from deconfuse.tables.reading.layout import find_table

HEADER = "shop,x,y\n"
BODY = "a,1,10\nb,2,20\nc,3,30\nd,4,45\n"
CLEAN = {"shop": ["a", "b", "c", "d"], "x": ["1", "2", "3", "4"], "y": ["10", "20", "30", "45"]}


def find(text, header_row=None):
    columns, notices = find_table(Grid.of(line.split(",") for line in text.splitlines()), header_row)
    return {name: values.tolist() for name, values in columns.items()}, " ".join(map(str, notices))


@pytest.mark.parametrize(
    ("text", "noted"),
    [
        ("Sales report\n\n" + HEADER + BODY, "Sales report"),
        ("Sales report,,\n,,\n" + HEADER + BODY, "Sales report"),
        ("Exported,2024-01-31\nBy,Ann\nRows,4\n\n" + HEADER + BODY, "Exported"),
        ("where,measured,measured\n" + HEADER + BODY, "measured"),
        (HEADER + ",kg,m\n" + BODY, "kg"),
        (HEADER + ",$,-\n" + BODY, "$"),
        (HEADER + ",,(m)\n" + BODY, "(m)"),
        (HEADER + BODY + "Total,,105\n", "Total"),
        (HEADER + BODY + ",10,105\n", "105"),
        (HEADER + BODY + "Summe,10,105\n", "Summe"),
        (HEADER + BODY + "\nSource: our shops,,\n(4 rows)\n", "Source"),
        (HEADER + BODY.replace("c,", HEADER + "c,"), "repeat of the header"),
        (HEADER + BODY.replace("c,", " \n,,\nc,"), "2 empty rows"),
    ],
)
def test_what_surrounds_the_data_is_left_out_and_noted(text, noted):
    columns, notices = find(text)
    assert columns == CLEAN
    assert noted in notices


def test_harmless_padding_needs_no_notice():
    assert find((" shop ,x,y\n" + BODY).replace("\n", ",\n") + "\n,,,\n") == (CLEAN, "")


@pytest.mark.parametrize("row", ["e,oops,5", "e,5,", "e,,", ",5,6", "e,n/a,n/a", "e,<1,<2"])
@pytest.mark.parametrize("first", [True, False])
def test_untidy_rows_at_either_end_are_data(row, first):
    columns, _ = find(HEADER + (f"{row}\n{BODY}" if first else f"{BODY}{row}\n"))
    assert [values[0 if first else -1] for values in columns.values()] == row.split(",")


def test_rows_that_await_their_target_are_data():
    columns, notices = find("x,y\n1,2\n2,\n3,\n4,\n10,\n")
    assert (columns["x"], notices) == (["1", "2", "3", "4", "10"], "")


def test_a_file_without_a_header_keeps_its_first_row():
    columns, notices = find(BODY)
    assert columns == dict(zip(["x0", "x1", "x2"], CLEAN.values(), strict=True))
    assert "--header-row 1" in notices


def test_the_header_row_can_be_given():
    assert list(find("shop,2023,2024\n" + BODY, header_row=1)[0]) == ["shop", "2023", "2024"]
    assert find("a,b\nc,d\n", header_row=0)[0] == {"x0": ["a", "c"], "x1": ["b", "d"]}


def test_unnamed_and_repeated_columns_get_names():
    columns, notices = find(",a,a\n0,1,2\n1,3,4\n")
    assert list(columns) == ["x0", "a", "a_2"]
    assert "'a_2'" in notices


def test_a_short_row_is_noted_and_a_long_one_refused():
    assert "ended early" in find(HEADER + BODY + "e,5\n")[1]
    with pytest.raises(InputError, match="Row 6 has 4 cells and the header has 3"):
        find(HEADER + BODY + "e,5,6,5\n")


def test_a_long_table_s_unlabelled_total_is_left_out():
    columns, _ = find("x,y\n" + "1,2\n" * 300 + ",600\n")
    assert columns["y"] == ["2"] * 300


@pytest.mark.parametrize("row", ["Max,3,25", "Min,2,10", "Max,9,99", "Count,2,4", "Average,1,12"])
def test_a_last_row_whose_numbers_belie_its_label_is_data(row):
    assert find(f"{HEADER}{BODY}{row}\n")[0]["shop"] == [*CLEAN["shop"], row.split(",")[0]]


def test_a_footer_of_statistics_is_left_out():
    assert find(HEADER + BODY + "Total,10,105\nMean,2.5,26.3\nMin,1,10\nMax,4,45\nCount,4,4\n")[0] == CLEAN


@pytest.mark.parametrize(
    "text",
    [
        "a,1,10\nb,2,20\nSubtotal,3,30\nc,3,30\nd,4,45\nSubtotal,7,75\nGrand total,10,105",
        "a,1,10\nb,2,20\nNorth Total,,30\nc,3,30\nd,4,45\nSouth Total,,75",
        "a,1,10\nb,2,20\nTotal,3,30\nc,3,30\nTotal,3,30\nTotal 2023,6,60\nd,4,45\nTotal,4,45",
        "Total North,3,30\na,1,10\nb,2,20\nTotal South,7,75\nc,3,30\nd,4,45",
        "a,1,10\nb,2,20\nSubtotal,1.5,15\nc,3,30\nd,4,45",
    ],
)
def test_subtotals_between_rows_are_left_out(text):
    columns, notices = find(HEADER + text)
    assert columns == CLEAN
    assert "as subtotals" in notices


def test_a_firm_called_total_is_data():
    text = "Shell,1,10\nTotal,1,10\nEsso,2,25\nTotal,2,21\nBP,3,30\nTotal Wine,5,7\nTotal,4,44\n"
    columns, notices = find(HEADER + text)
    assert (len(columns["shop"]), notices) == (7, "")
