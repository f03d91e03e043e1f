"""Work out how the tables refer to each other, from their keys and from the options."""

from typing import NamedTuple, NoReturn

import pandas as pd

from dgl_bayes_gsl.cli.keys import Column, find_keys, words_in
from dgl_bayes_gsl.cli.messages import listed
from dgl_bayes_gsl.cli.plan import Plan
from dgl_bayes_gsl.cli.request import Request
from dgl_bayes_gsl.cli.table import Table, columns_named
from dgl_bayes_gsl.data.edge_ends import Side, find_ends, named_side
from dgl_bayes_gsl.data.keys import rows_among
from dgl_bayes_gsl.data.spelling import folded
from dgl_bayes_gsl.data.typed import EdgeType


class Link(NamedTuple):
    """A column that holds the keys of a type of node, which need not have a table."""

    column: Column
    to: str


def find_plan(tables: list[Table], request: Request) -> Plan:
    """The first of the ``tables`` is the one to predict. A doubtful link is asked about."""
    columns = {table: [Column(table, name) for name in table.cells] for table in tables}
    given = _given_links(columns, request.link)
    free = {table: [c for c in own if c not in given] for table, own in columns.items()}
    named = (pair for name in request.key for pair in columns_named(name, tables, "--key"))
    keys = find_keys(free, {table: Column(table, name) for table, name in named})
    free = {
        table: [c for c in own if table not in keys or c.name != keys[table].name]
        for table, own in free.items()
    }
    links = [Link(column, to) for column, to in given.items() if to]
    links += [link for own in free.values() for c in own if (link := _link_of(c, keys))]
    for table in tables[1:]:
        if not any(link.to == table.name != link.column.table.name for link in links):
            links = _with_ends(table, columns[table], given, links, keys)
    _check_connected(tables, links, keys)
    _note_possible_links(free, links, keys)
    return _plan_of(tables, links, keys)


def _given_links(columns: dict[Table, list[Column]], given: tuple[str, ...]) -> dict[Column, str]:
    names, found = {folded(table.name): table.name for table in columns}, {}
    for name, _, to in (link.rpartition("=") for link in given):
        # "users.csv" and "users.id" mean the table "users".
        to = names.get(folded(to)) or names.get(folded(to.rpartition(".")[0]), to.strip())
        for table, column in columns_named(name, columns, "--link"):
            if not (table.name == to and len(columns_named(name, columns, "--link")) > 1):
                found[next(c for c in columns[table] if c.name == column)] = to
    return found


def _link_of(column: Column, keys: dict[Table, Column]) -> Link | None:
    found = [key for key in keys.values() if column.refers_to(key)]
    found = [key for key in found if column.is_called_like(key)] or found
    if len(found) > 1:
        _ask(column, [key.table.name for key in found])
    return Link(column, found[0].table.name) if found else None


def _with_ends(
    table: Table,
    columns: list[Column],
    given: dict[Column, str],
    links: list[Link],
    keys: dict[Table, Column],
) -> list[Link]:
    """Complete the links of a table that nothing refers to, and that may thus hold edges."""
    others = [key for key in keys.values() if key.table is not table]
    own = [link for link in links if link.column.table is table and link.to != table.name]
    free = [c for c in columns if c not in given and c not in [link.column for link in own]]
    if not own:
        found = [(key, ends) for key in others if (ends := _numbered_ends(free, key))]
        if len(found) > 1:
            _ask(found[0][1][0], [key.table.name for key, _ in found])
        return links + [Link(end, key.table.name) for key, ends in found for end in ends]
    if len(own) > 1:
        return links
    if all(table.cells[c.name].isna().all() for c in columns if c is not own[0].column):
        raise ValueError(
            f"{table.source} has values only in its column {own[0].column.name!r}, but an edge "
            "needs two ends."
        )
    # These may be numbers of the same kind as the keys, or of a kind that has no table.
    for column in free:
        may_be_end = column.is_called_id or named_side(column.name) is not None or len(columns) == 2
        may_be_end &= column.is_quantity and not column.is_called_key
        if fitting := [key.table.name for key in others if may_be_end and column.matches(key)]:
            _ask(column, fitting)
    codes = [column for column in free if column.has_recurring_codes]
    return links + [Link(column, column.name) for column in codes if len(codes) == 1]


def _numbered_ends(columns: list[Column], key: Column) -> list[Column]:
    """The two columns of an edge list whose numbers are such keys, though no name says so."""
    fitting = {
        c.name: c for c in columns if not (c.is_called_key and c.is_unique) and c.matches(key)
    }
    if len(fitting) < 2 or not key.is_quantity:
        return []
    table = columns[0].table
    numbers = table.cells[[*fitting]].apply(pd.to_numeric, errors="coerce")
    side = Side("", [pd.Index(pd.to_numeric(key.keys, errors="coerce")).dropna().unique()])
    ends = [fitting[numbers.columns[p]] for p in find_ends(numbers, [side] * 2, table.source)]
    is_directed = [named_side(end.name) for end in ends] in ([0, 1], [1, 0])
    # "user_id" and "item_id" name two kinds of node.
    is_mixed = all(end.is_called_id and len("".join(end.stem)) > 1 for end in ends)
    return [] if is_mixed and not is_directed and ends[0].stem != ends[1].stem else ends


def _ask(column: Column, fitting: list[str]) -> NoReturn:
    options = " or ".join(f"--link {_quoted(f'{column}={name}')}" for name in fitting)
    raise ValueError(
        f"The column {column.name!r} of {column.table.source} could hold the keys of "
        f"{' or of '.join(fitting)}, but its name does not say so. Pass {options} if it does. "
        "Put any other name after the = if it names nodes that have no table, and nothing if it "
        "is no link."
    )


def _check_connected(tables: list[Table], links: list[Link], keys: dict[Table, Column]) -> None:
    pairs, reached = [{link.column.table.name, link.to} for link in links], {tables[0].name}
    for _ in pairs:
        reached = reached.union(*(pair for pair in pairs if pair & reached))
    for table in tables:
        if table not in keys and any(link.to == table.name for link in links):
            raise ValueError(f"{table.source} has no column of distinct keys. Name it with --key.")
        if table.name not in reached:
            key = keys.get(tables[0])
            held = f"whose key is {key.name!r}" if key else "which has no column of distinct keys"
            names = listed([*map(repr, table.cells)])
            link = _quoted(f"{table.name}.COLUMN={tables[0].name}")
            raise ValueError(
                f"Nothing links {table.source}, with the columns {names}, to {tables[0].source}, "
                f"{held}. Name the columns that hold keys, as in --key COLUMN and --link {link}, "
                "or leave that table out."
            )


def _note_possible_links(
    free: dict[Table, list[Column]], links: list[Link], keys: dict[Table, Column]
) -> None:
    linked = [link.column for link in links]
    for column in (c for own in free.values() for c in own if c.is_called_id and c not in linked):
        if fitting := [key.table.name for key in keys.values() if column.matches(key)]:
            column.table.notes.append(
                f"Its column {column.name!r} is not read as a link. If it holds the keys of "
                f"{fitting[0]}, pass --link {_quoted(f'{column}={fitting[0]}')}."
            )


def _plan_of(tables: list[Table], links: list[Link], keys: dict[Table, Column]) -> Plan:
    nodes, edges = {}, {}
    foreign_keys: dict[EdgeType, str] = {}
    for table in tables:
        own = [link for link in links if link.column.table is table]
        is_named = table is tables[0] or any(link.to == table.name for link in links)
        # A row that lacks one of two kinds of key still links to the other.
        is_full = all(table.cells[link.column.name].notna().all() for link in own)
        if len(own) == 2 and not is_named and (is_full or own[0].to == own[1].to):
            source, target = _in_order(own)
            _check_header(table, own, keys)
            ends = source.column.name, target.column.name
            if (key := keys.get(table)) and key.is_called_key and key.name not in ends:
                table.cells = table.cells.drop(columns=key.name)  # It only numbers the edges.
            edges[source.to, table.name, target.to] = table, ends
        else:
            nodes[table.name] = table
            foreign_keys |= {(table.name, c.name, to): c.name for c, to in own}
    used = {name: keys[table].name if table in keys else None for name, table in nodes.items()}
    types = {name for relation in edges for name in relation[::2]} | {*nodes}
    is_linked = len(types) > 1 or len(edges) > 1 or bool(foreign_keys)
    return Plan(nodes, used, edges, foreign_keys, is_linked)


def _in_order(ends: list[Link]) -> list[Link]:
    """The source first: by the columns' names if they tell, and else by their order."""
    ends = sorted(ends, key=lambda link: link.column.table.cells.columns.get_loc(link.column.name))
    return ends[::-1] if [named_side(link.column.name) for link in ends] == [1, 0] else ends


def _check_header(table: Table, ends: list[Link], keys: dict[Table, Column]) -> None:
    known = {key.table.name: key.distinct for key in keys.values()}
    names = [(known[to], column.name) for column, to in ends if to in known]
    # Single letters, as in "a,b", are names of columns as often as of nodes.
    if all(rows_among(own, pd.Index([name]))[0] >= 0 for own, name in names) and any(
        len(name) > 1 or not words_in(name) for _, name in names
    ):
        raise ValueError(
            f"{table.source} seems to have no header, since {names[0][1]!r} in its first row is a "
            "key. Add a row of names, such as source and target."
        )


def _quoted(argument: str) -> str:
    return f'"{argument}"' if " " in argument else argument
