"""The keys and the links that are found, and those that are asked about."""

import numpy as np
import pandas as pd
import pytest

from dgl_bayes_gsl.cli.links import find_plan
from dgl_bayes_gsl.cli.request import Request
from dgl_bayes_gsl.cli.table import Table

IDS = np.arange(1, 41)
SOME, OTHERS = np.random.default_rng(0).choice(IDS, (2, 100))
STARS = SOME % 5 + 1


def coded(letter, numbers):
    return [f"{letter}{number}" for number in numbers]


def plan_of(key=(), link=(), **columns):
    tables = [
        Table(name, f"{name}.csv", pd.DataFrame(own).map(str, "ignore").rename(lambda n: n + 2))
        for name, own in columns.items()
    ]
    return find_plan(tables, Request((), key=key, link=link))


def relations(plan):
    return {key: ends for key, (_, ends) in plan.edges.items()} | plan.foreign_keys


def test_keys_of_text_are_linked_by_their_values():
    plan = plan_of(
        products={"made by": coded("M", IDS % 4), "sku": coded("P", IDS)},
        reviews={"id": range(100), "author": coded("U", SOME), "about": coded("p", OTHERS)},
        makers={"years": range(4), "name": coded("M", range(4))},
        users={"login": coded("U", IDS)},
    )
    assert plan.keys == {"products": "sku", "makers": "name", "users": "login"}
    assert relations(plan) == {
        ("users", "reviews", "products"): ("author", "about"),
        ("products", "made by", "makers"): "made by",
    }
    assert [*plan.arguments(True)[0]["users", "reviews", "products"]] == ["author", "about"]


@pytest.mark.parametrize(
    "names",
    [("movie_id", "user_id"), ("MovieID", "userid"), ("movieid", "id_user"), ("movie", "User")],
)
def test_numbers_are_linked_by_their_names(names):
    plan = plan_of(
        movies={"id": IDS, "length": IDS[::-1]},
        users={"id": IDS, "age": IDS % 30},
        ratings={"stars": STARS, names[0]: SOME, names[1]: OTHERS},
    )
    assert relations(plan) == {("movies", "ratings", "users"): names}


@pytest.mark.parametrize(
    ("edges", "ends"),
    [
        ({"a": SOME, "b": OTHERS}, ("a", "b")),
        ({"id": range(1, 41), "x": SOME[:40], "y": OTHERS[:40]}, ("x", "y")),
        ({"stars": STARS, "to_id": SOME, "from_id": OTHERS}, ("from_id", "to_id")),
        ({"child": IDS[1:], "parent": IDS[1:] // 2}, ("child", "parent")),
    ],
)
def test_an_edge_list_of_numbers_needs_no_names(edges, ends):
    plan = plan_of(people={"number": IDS, "age": IDS % 7}, edges=edges)
    assert relations(plan) == {("people", "edges", "people"): ends}
    assert not plan.is_linked


def test_an_edge_table_s_name_says_what_its_source_and_target_are():
    ends = {"dst": SOME, "src": OTHERS}
    plan = plan_of(movies={"id": IDS}, users={"id": IDS}, user_rated_movie=ends)
    assert relations(plan) == {("users", "user_rated_movie", "movies"): ("src", "dst")}


def test_a_kind_of_node_needs_no_table():
    reviews = {"shopper": coded("S", SOME), "product": coded("P", OTHERS), "stars": STARS}
    plan = plan_of(products={"product": coded("P", IDS)}, reviews=reviews)
    assert relations(plan) == {("shopper", "reviews", "products"): ("shopper", "product")}


def test_tables_of_details_and_of_three_links_become_nodes():
    keys = coded("C", IDS)
    plan = plan_of(
        customers={"customer": keys, "boss": [None, *keys[:-1]]},
        details={"customer": keys, "age": IDS},
        meetings={name: coded("C", np.roll(SOME, n)) for n, name in enumerate("xyz")},
    )
    assert plan.keys == {"customers": "customer", "details": None, "meetings": None}
    assert [*plan.foreign_keys.values()] == ["boss", "customer", "x", "y", "z"]


def test_amounts_are_no_keys_and_no_links():
    assert plan_of(people={"income": 1000 * IDS, "size": IDS / 7}).keys == {"people": None}
    plan = plan_of(people={"id": IDS, "children": IDS % 3 + 1, "store_id": IDS % 4 + 1})
    assert not relations(plan)
    assert "--link people.store_id=people" in plan.nodes["people"].notes[0]


@pytest.mark.parametrize(
    ("link", "expected"),
    [
        ("knows.friend_id=users", {("users", "knows", "users"): ("user_id", "friend_id")}),
        ("friend_id=Users.csv", {("users", "knows", "users"): ("user_id", "friend_id")}),
        ("friend_id=pets", {("users", "knows", "pets"): ("user_id", "friend_id")}),
        ("friend_id=", {("knows", "user_id", "users"): "user_id"}),
    ],
)
def test_a_doubtful_link_is_asked_about_and_can_be_given(link, expected):
    tables = {"users": {"id": IDS}, "knows": {"user_id": SOME, "friend_id": OTHERS}}
    with pytest.raises(ValueError, match=r"Pass --link knows\.friend_id=users if it does"):
        plan_of(**tables)
    assert relations(plan_of(link=(link,), **tables)) == expected


def test_a_key_can_be_given():
    people = {"id": IDS, "mail": coded("m", IDS)}
    assert plan_of(people=people, key=("People.MAIL",)).keys == {"people": "mail"}


KEYS, ENDS = coded("C", IDS), {"from": coded("C", SOME), "to": coded("C", OTHERS)}


@pytest.mark.parametrize(
    ("keys", "edges", "message"),
    [
        (KEYS, {"from": coded("X", SOME), "to": coded("X", OTHERS)}, "Nothing links edges.csv"),
        (IDS, {"user_id": SOME, "item_id": OTHERS}, "Nothing links edges.csv"),
        (KEYS, {"C11": ENDS["from"], "C12": ENDS["to"]}, "edges.csv seems to have no header"),
        (KEYS, ENDS | {"to": None}, "an edge needs two ends"),
        (KEYS, ENDS | {"to": ["Z9", *ENDS["to"][1:]]}, "line 2: the column 'to' holds 'Z9'"),
        (KEYS, ENDS | {"to": [*ENDS["to"][1:], None]}, "line 101: the column 'to' is empty"),
        ([*KEYS, "C1"], ENDS, "line 42: the key 'id' is 'C1', as on line 2"),
        ([*KEYS, None], ENDS, "line 42: the key 'id' is empty"),
    ],
)
def test_faults_in_keys_are_refused_with_their_place(keys, edges, message):
    with pytest.raises(ValueError, match=message):
        plan_of(things={"id": keys}, edges=edges).arguments(refuses_unknown=True)
