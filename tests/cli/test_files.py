"""Files as people save them give the clean file's table, or a message that names the cause."""

import datetime
import re
from pathlib import Path

import pandas as pd
import pytest

from dgl_bayes_gsl.cli.commands import DEMO_FILES
from dgl_bayes_gsl.cli.files import read_tables
from dgl_bayes_gsl.cli.request import Request
from dgl_bayes_gsl.cli.typos import note_typos

CUSTOMERS, CALLS = ("".join(path.read_text().splitlines(True)[:31]) for path in DEMO_FILES)


def read(text, **options):
    Path("table.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    (table,) = read_tables(Request((Path("table.csv"),), **options))
    return table


def cells(text, **options):
    return read(text, **options).cells.fillna("").reset_index(drop=True).to_dict("list")


def padded(text, row):
    return row + "," * (text.partition("\n")[0].count(",") - row.count(",")) + "\n"


def second_line(text, line):
    return text.replace("\n", "\n" + line, 1)


SAME = {
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "old mac": lambda text: text.replace("\n", "\r"),
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "bars": lambda text: text.replace(",", "|"),
    "spaces": lambda text: text.replace(",", " , ").replace("\n", " \n"),
    "quotes": lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text),
    "empty rows": lambda text: "\n" + second_line(text, " \n") + padded(text, "") + "\n",
    "empty columns": lambda text: re.sub(r"(?m)^(.+)$", r",\1,,", text),
}
NOTED = {
    "title": lambda text: padded(text, "Report") + padded(text, "") + text,
    "export details": lambda text: "# Exported: 2021-09-03\n# Source: CRM\n" + text,
    "separator line": lambda text: "sep=;\n" + text.replace(",", ";"),
    "code fence": lambda text: f"```csv\n{text}```\n",
    "footnote": lambda text: text + padded(text, "") + padded(text, "Source: CRM"),
    "total": lambda text: text + padded(text, "TOTAL,30"),
    "repeated header": lambda text: second_line(text, text.partition("\n")[0] + "\n"),
}


@pytest.mark.parametrize("text", [CUSTOMERS, CALLS], ids=["customers", "calls"])
@pytest.mark.parametrize("way", SAME | NOTED)
def test_a_file_that_is_saved_in_another_way_gives_the_same_cells(text, way):
    saved = (SAME | NOTED)[way](text)
    clean = pd.read_csv(read(text).source, dtype=str, keep_default_na=False).to_dict("list")
    assert cells(saved) == clean
    assert bool(read(saved).notes) == (way in NOTED)


@pytest.mark.parametrize(
    ("saved", "note"),
    [
        (
            second_line(CUSTOMERS, ",years,,,min,EUR,\n"),
            "of units, starting with 'years' on line 2",
        ),
        ("Who,,,,Use,,\n" + CUSTOMERS, "above the header"),
        ("Who,,Where,When,Use,,\n" + CUSTOMERS, "above the header"),
        (CUSTOMERS.replace("C009", "Subtotal,400,,,1500,,\nC009"), "of totals"),
    ],
    ids=["units", "groups", "many groups", "subtotal"],
)
def test_further_rows_are_left_out_with_a_note(saved, note):
    assert cells(saved) == cells(CUSTOMERS)
    assert note in read(saved).notes[0]


def test_a_total_in_any_language_is_known_by_its_sum():
    text = "shop;sales\na;1,5\nb;2\nc;3\nd;4\nYhteensä;{}\n"
    assert cells(text.format("10,5")) == {"shop": [*"abcd"], "sales": ["1,5", "2", "3", "4"]}
    assert len(read(text.format("11,5")).cells) == 5


@pytest.mark.parametrize(
    "text",
    [
        "firm,staff,sector\nShell,90,oil\nAxa,140,insurance\nTotal,100,oil\n",
        "grade,price\ngood,3\nAverage,2\ngood,4\nbad,1\nAverage,2\n",
        "key,age,plan\na,30,x\nb,40,y\nc,,\n",
        "age,size,plan\nNA,NA,x\n40,3,y\n50,4,y\n",
        "key,tags\na,x|y\nb,x|z\nc,y|z\n",
        'key,text\na,"one, two\nthree"\nb,NA\nc,None\n',
        ",plan\na,x\nb,\nc,y\n",
    ],
)
def test_rows_of_data_are_kept(text):
    table = read(text)
    expected = pd.read_csv(table.source, dtype=str, keep_default_na=False)
    assert table.cells.fillna("").to_numpy().tolist() == expected.to_numpy().tolist()
    assert not table.notes


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CUSTOMERS.replace("43.78", "43,78"), "line 2 has 8 cells, but the table has 7"),
        (CUSTOMERS.replace("C001,52,", "C001,"), "line 3 has 6 cells"),
        (CUSTOMERS.replace("C001,52,", 'C001,"52,'), "line 3: a quotation mark is not closed"),
        (CUSTOMERS.replace("minutes", ""), "no name for column 5, which holds '112' on line 2"),
        (CUSTOMERS.replace("minutes", "age"), "the name 'age' twice"),
        ("a,b;c\n1,2;3\n4,5;6\n", "by ',' or by ';'. Name the right one with --separator"),
        ("key,plan\n", "no rows under its header"),
        (" \n,,\n", "is empty"),
        ("key,town\na,Köln\n".encode("cp1252"), "no UTF-8 text.*--encoding"),
    ],
    ids=range(9),
)
def test_a_doubtful_file_is_refused_with_its_cause(text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_options_settle_the_encoding_and_the_separator():
    assert cells("a,b;c\n1,2;Köln\n".encode("utf-16"), encoding="utf-16", separator=";") == {
        "a,b": ["1,2"],
        "c": ["Köln"],
    }


def test_a_slip_in_a_category_is_pointed_out():
    note_typos(table := read("key,region\n" + "a,hills\n" * 10 + "b,Hills\nc,hills.\n"))
    assert table.notes == [
        "On line 13, 'hills.' in the column 'region' counts as another value than 'hills'."
    ]


def test_each_sheet_is_a_table_whose_cells_keep_their_types():
    day = datetime.date(2024, 4, 3)
    with open("book.XLSX", "wb") as file, pd.ExcelWriter(file, engine="xlsxwriter") as book:
        people = pd.DataFrame({"id": ["007", "NA"], "size": [1.234, None], "day": day})
        people.to_excel(book, sheet_name="people", index=False, startrow=2, startcol=1)
        book.sheets["people"].write(0, 0, "Staff")
        pd.DataFrame({"from": ["007"], "to": ["NA"]}).to_excel(
            book, sheet_name="calls", index=False
        )
        book.book.add_worksheet("empty")
    people, calls = read_tables(Request((Path("book.XLSX"),)))
    assert (people.name, calls.name) == ("people", "calls")
    assert people.cells.loc[4].tolist() == ["007", 1.234, day]
    assert people.cells.loc[5].isna().tolist() == [False, True, False]
    assert [t.name for t in read_tables(Request((Path("book.XLSX"),), sheet=("Calls",)))] == [
        "calls"
    ]


def test_a_parquet_file_keeps_its_index_and_its_long_keys():
    boss = pd.array([2**60 + 1, None], "Int64")
    pd.DataFrame({"boss": boss}, pd.RangeIndex(5, 7, name="id")).to_parquet("people.parquet")
    (table,) = read_tables(Request((Path("people.parquet"),)))
    assert table.cells["id"].tolist() == [5, 6]
    assert table.cells["boss"].iloc[0] == 2**60 + 1


@pytest.mark.parametrize("name", ["broken.xlsx", "broken.parquet"])
def test_a_damaged_file_is_named(run, name):
    Path(name).write_text(CUSTOMERS)
    assert f"Error: Cannot read {name} as a" in run(f"predict {name} --label plan", 1)
