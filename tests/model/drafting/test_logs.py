# ruff: noqa: E501
import json

import numpy as np
import pytest

import feat2vec
from tests.model.exports import init, json_lines, lines

ORDERS = lines(
    "Invoice No,Stock Code,Description,Qty,Invoice Date,Unit Price,Customer ID,Country",
    "1,10A,Oak stool,2,2024-05-01 10:00,40,7.0,Norway",
    "1,20B,Wool throw,1,2024-05-01 10:00,60,7.0,Norway",
    "2,10a,Oak stool,1,2024-05-02 11:00,40,,Chile",
    "2,30C,Glass vase,3,2024-05-02 11:00,18,,Chile",
    "2,P,Postage,1,2024-05-02 11:00,5,,Chile",
    "C3,20B,Wool throw,-1,2024-05-03 09:00,60,7.0,Norway",
    "4,20B,,1,2024-05-04 12:00,60,8.0,Kenya",
    "4,10A,Oak stool,1,2024-05-04 12:00,35,8.0,Kenya",
)


def test_an_order_log_gives_products_customers_and_purchases(tmp_path):
    found = init(tmp_path, {"sales.csv": ORDERS})
    assert found.links("sales") == [
        ("7", "10A", 2), ("7", "20B", 1), ("invoice 2", "10A", 1), ("invoice 2", "30C", 3), ("8", "20B", 1), ("8", "10A", 1),
    ]  # fmt: skip
    assert found.records["sales"][0]["Invoice Date"] == "2024-05-01T10:00:00Z"
    assert found.records["products"] == {
        "10A": {"Description": "Oak stool", "Unit Price": 40},
        "20B": {"Description": "Wool throw", "Unit Price": 60},
        "30C": {"Description": "Glass vase", "Unit Price": 18},
    }
    assert found.records["customers"] == {
        "7": {"Country": "Norway"}, "8": {"Country": "Kenya"}, "invoice 2": {"Country": "Chile"},
    }  # fmt: skip
    assert "1 row is left out: returns, whose 'Qty' is not above 0 (first at sales.csv, line 7)" in found.messages  # fmt: skip
    assert "1 row is left out: charges such as 'Postage'" in found.messages
    assert "2 rows are without a 'Customer ID'" in found.messages


@pytest.mark.parametrize("guest", ["", "NULL", "guest", "0"])
def test_a_guest_without_an_order_is_counted(tmp_path, guest):
    rows = ["c1,a", "c2,a", "c3,b", *[f"{guest},b"] * 3]
    found = init(tmp_path, {"log.csv": lines("customer_id,product_id", *rows)})
    assert found.links("log") == [("c1", "a", 1), ("c2", "a", 1), ("c3", "b", 1)]
    assert (
        "3 rows are left out: 'customer_id' is empty (first at log.csv, line 5)" in found.messages
    )


def orders_of(customers):
    rows = (f"{n},{customer},p{n % 3}" for n, customer in enumerate(customers))
    return {"log.csv": lines("order_id,customer_id,product_id", *rows)}


@pytest.mark.parametrize(
    "guest",
    ["0", "0.0", "000000", "-1", "99999", "00000000-0000-0000-0000-000000000000", "Guest", "Guest Customer", "guest@shop.example", "(not set)", "walk-in", "Gast"],
)  # fmt: skip
def test_guests_are_not_one_user_also_beside_a_busier_customer(tmp_path, guest):
    found = init(tmp_path, orders_of([guest] * 10 + [7] * 40 + [*range(1, 300)]))
    assert [user for user, _, _ in found.links("log")[8:11]] == ["order 8", "order 9", "7"]
    assert "10 rows are without a 'customer_id'" in found.messages


def test_a_customer_number_0_like_the_others_stays(tmp_path):
    found = init(tmp_path, orders_of([0, 0, *range(20), *range(10)]))
    assert found.links("log")[0][0] == "0" and "guest" not in found.messages


def test_any_other_giant_user_is_reported(tmp_path):
    found = init(tmp_path, orders_of(["K100"] * 60 + [f"K{n % 20}" for n in range(40)]))
    assert "'K100' in 'customer_id' has 60% of the rows" in found.messages


@pytest.mark.parametrize("with_file", [False, True])
def test_emails_that_differ_in_case_are_one_customer(tmp_path, with_file):
    files = orders_of(["Ann@x.example", "ann@X.example", "bo@x.example", "bo@x.example", "N/A"])
    if with_file:
        people = ["ANN@x.example,Chile", "Bo@x.example,Peru", "bo@x.example,Kenya"]
        files["customers.csv"] = lines("customer_id,country", *people)
    found = init(tmp_path, files)
    users = [user for user, _, _ in found.links("log")]
    assert users == ["ann@x.example"] * 2 + ["bo@x.example"] * 2 + ["order 4"] * (not with_file)
    assert found.records["customers"].keys() == set(users)
    assert "the emails in 'customer_id' are read in lower case" in found.messages


@pytest.mark.parametrize(
    ("header", "refs"),
    [
        ("session_id,user_id,item_id", ["user_id", "item_id"]),
        ("Row ID,Customer ID,Product ID", ["Customer ID", "Product ID"]),
        ("order_item_id,order_id,product_id", ["order_id", "product_id"]),
        ("id,visitorid,itemid", ["visitorid", "itemid"]),
        ("Nr,Kundennummer,Artikelnummer", ["Kundennummer", "Artikelnummer"]),
        ("line,Member_number,itemDescription", ["Member_number", "itemDescription"]),
        ("line,reviewerID,asin", ["reviewerID", "asin"]),
        ("line,shop_id,supplier_id", ["shop_id", "supplier_id"]),
    ],
)
def test_who_chose_what(tmp_path, header, refs):
    found = init(
        tmp_path, {"log.csv": lines(header, *(f"{n},u{n % 3},p{n % 4}" for n in range(9)))}
    )
    assert list(found.tables["log"]["fields"]) == refs
    assert found.links("log")[5] == ("u2", "p1", 1)


@pytest.mark.parametrize("header", ["product_id,user_id,title", "id,brand_id,shop_id", "customer_id,product,city", "id,order,artist"])  # fmt: skip
def test_a_catalogue_that_names_others_is_no_log(tmp_path, header):
    rows = (f"{n},a{n % 3},b{n % 2}" for n in range(9))
    assert init(tmp_path, {"t.csv": lines(header, *rows)}).tables["t"]["id"] == header.split(",")[0]


def test_rated_products_with_an_owner_are_no_log(tmp_path):
    rows = (f"{n},u{n % 3},S{n},{n % 5},{n + 2}" for n in range(9))
    found = init(tmp_path, {"t.csv": lines("id,user_id,sku,rating,quantity", *rows)})
    assert found.tables["t"]["id"] == "id"


def test_kinds_of_event_have_weights(tmp_path):
    kinds = ["view", "Add to cart", "purchase", "remove_from_cart", "dislike", "it's odd", "view"]
    rows = (f"{kind},u{n % 2},{'' if n == 6 else f'p{n % 3}'}" for n, kind in enumerate(kinds))
    found = init(tmp_path, {"log.csv": lines("event_type,user_id,product_id", *rows)})
    assert [weight for _, _, weight in found.links("log")] == [1, 3, 10, -1, 1]
    assert "'remove_from_cart' is no sign of liking" in found.messages
    assert "it's odd" in found.messages and "'product_id' is empty" in found.messages


@pytest.mark.parametrize(
    ("column", "marks", "signs"),
    [
        ("rating", ["1", "2.5", "3", "5"], [-1, -1, 1, 1]),
        ("stars", ['"1,5"', "2", '"3,5"', "5"], [-1, -1, 1, 1]),
        ("Book-Rating", ["0", "0", "4", "9"], [1, 1, -1, 1]),
        ("rating", ["-1", "1", "1", "-1"], [-1, 1, 1, -1]),
        ("rating", ["-1", "2", "8", "10"], [1, -1, 1, 1]),
        ("rating", ["0", "1", "1", "0"], [-1, 1, 1, -1]),
        ("liked", ["No", "Yes", "yes", "no"], [-1, 1, 1, -1]),
        ("plays", ["1", "2", "300", "4"], [1, 1, 1, 1]),
        ("clicked", ["0", "1", "1", "0"], [1, 1]),
        ("quantity", ["1", "(2)", "3-", "4"], [1, 1]),
    ],
)
def test_low_ratings_are_dislikes(tmp_path, column, marks, signs):
    rows = (f"u{n % 2},p{n % 3},{mark}" for n, mark in enumerate(marks))
    found = init(tmp_path, {"log.csv": lines(f"user,item,{column}", *rows)})
    assert [np.sign(weight) for _, _, weight in found.links("log")] == signs


def test_an_order_whose_details_stand_on_its_first_line(tmp_path):
    export = lines(
        "Name,Email,Financial Status,Created at,Lineitem quantity,Lineitem name,Lineitem sku",
        "#1001,a@x.example,paid,2024-05-01 10:00:00 -0400,1,Oak stool,S1",
        "#1001,,,,2,Wool throw,",
        "#1002,b@x.example,refunded,2024-05-02 10:00:00 -0400,1,Oak stool,S1",
        "#1002,,,,1,Glass vase,",
        "#1003,,partially_refunded,2024-05-03 10:00:00 -0400,1,Wool throw,",
    )
    found = init(tmp_path, {"export.csv": export})
    assert found.links("export") == [
        ("a@x.example", "Oak stool", 1), ("a@x.example", "Wool throw", 2), ("order #1003", "Wool throw", 1),
    ]  # fmt: skip
    assert found.records["export"][1]["Created at"] == "2024-05-01T14:00:00Z"
    assert "2 rows are left out: cancelled or returned" in found.messages


def test_ids_saved_as_floats_find_their_records(tmp_path):
    people = lines("customer_id,city", "301,Aton", "302,Beeton", "303,Aton")
    orders = lines("customer_id,product_id", "301.0,P1", "301.0,P2", "302.0,P2")
    found = init(tmp_path, {"people.csv": people, "orders.csv": orders})
    assert found.tables["orders"]["fields"]["customer_id"]["table"] == "people"
    assert found.links("orders") == [("301", "P1", 1), ("301", "P2", 1), ("302", "P2", 1)]


def test_numbers_lead_to_the_table_that_their_name_suggests(tmp_path):
    files = {
        "orders.csv": lines("order_id,day", *(f"{n},{'ab'[n % 2]}" for n in range(4))),
        "stock.csv": lines("id,kind", *(f"{n},{'ab'[n % 2]}" for n in range(4))),
        "log.csv": lines("order_id,product_id", "0,1", "0,2", "1,1"),
    }
    refs = init(tmp_path, files).tables["log"]["fields"]
    assert [ref["table"] for ref in refs.values()] == ["orders", "stock"]


def test_orders_that_hold_their_lines(tmp_path):
    orders = [
        {"id": n, "customer": {"id": n % 2}, "created_at": f"2024-05-0{n + 1}", "line_items": [
            {"id": 10 * n + at, "product_id": at + n, "title": f"Thing {at + n}", "quantity": 2} for at in range(2)
        ]}
        for n in range(3)
    ]  # fmt: skip
    found = init(tmp_path, {"sales.json": json.dumps({"orders": orders})})
    assert found.links("sales")[:3] == [("0", "0", 2), ("0", "1", 2), ("1", "1", 2)]
    assert found.records["products"]["3"] == {"line_items.title": "Thing 3"}


def test_users_with_lists_of_items(tmp_path):
    users = [
        {"user": "a", "items": [1, 2]},
        {"user": "b", "items": [2]},
        {"user": "c", "items": []},
    ]
    found = init(tmp_path, {"seen.jsonl": json_lines(users)})
    assert found.links("seen") == [("a", "1", 1), ("a", "2", 1), ("b", "2", 1)]
    assert "1 row is left out: 'items' is empty" in found.messages


@pytest.mark.parametrize("given", [["days"], ["days/*.csv"], None])
@pytest.mark.parametrize("names", [("2024-05-01", "2024-05-02"), ("log_Apr", "log_May")])
def test_daily_files_are_one_source(tmp_path, given, names):
    first, second = (f"days/{name}.csv" for name in names)
    files = {
        first: lines("user_id,item_id", "a,1", "b,1"),
        second: lines("Item ID;User ID", "2;a"),
    }
    found = init(tmp_path, files, given)
    (name,) = (name for name, table in found.tables.items() if table)
    assert "*" in found.tables[name]["source"]
    assert found.links(name) == [("a", "1", 1), ("b", "1", 1), ("a", "2", 1)]


def test_logs_of_other_names_stay_apart_and_share_their_ends(tmp_path):
    log = lines("user_id,item_id", "a,1", "b,1", "a,2")
    found = init(tmp_path, {"data/views.csv": log, "data/buys.csv": log}, ["data"])
    assert found.tables.keys() == {"views", "buys", "users", "items"}


def test_ratings_without_a_header(tmp_path):
    rows = (f"{n % 2}::{n % 3 + 10}::{n + 1}::{10**9 + n}" for n in range(5))
    found = init(tmp_path, {"marks.dat": lines(*rows)})
    assert found.tables["marks"]["columns"] == ["user", "item", "rating", "time"]
    assert found.links("marks")[0] == ("0", "10", -1.75) and len(found.links("marks")) == 5


def test_an_unclear_time_names_the_lines_to_add(tmp_path):
    rows = (f"u{n % 2},p{n % 3},0{n + 1}/02/2024" for n in range(5))
    messages = init(tmp_path, {"log.csv": lines("user,item,day", *rows)}).messages
    assert "log.csv, line 2, column 'day'" in messages and 'add time = "day"' in messages
    assert 'day = { type = "date", day_first = true }' in messages


def test_names_and_values_stay_text_in_the_query(tmp_path):
    user, item = 'the "user" id', "''' \\ -- product id"
    kinds = ["view'); drop table rows; --", "purchase'''\n[tables.x]", "remove '"]
    events = [{user: n % 2, item: n % 4, "event": kinds[n % 3]} for n in range(6)]
    found = init(tmp_path, {"it's\n.jsonl": json_lines(events)})
    assert found.links("it_s") == [("0", "0", 1), ("1", "1", 10), ("1", "3", 1), ("0", "0", 10)]


def test_those_who_rate_a_genre_low_are_not_offered_it(tmp_path):
    random, rows = np.random.default_rng(0), []
    for user in range(150):
        for genre, count, stars in ((user % 3, 5, 5), ((user + 1) % 3, 10, 1)):
            films = random.choice(30, count, replace=False) * 3 + genre
            rows += (f"{user},{film},{stars}" for film in films)
    init(tmp_path, {"marks.csv": lines("userId,movieId,rating", *rows)})
    model = feat2vec.train(tmp_path / "feat2vec.toml")
    disliked = [
        int(result["id"]) % 3 == (user + 1) % 3
        for user in range(30)
        for result in model.similar(table="users", id=user, target="movies")
    ]
    assert np.mean(disliked) < 0.1


@pytest.mark.parametrize(
    ("column", "kept", "other", "count"),
    [
        ("return_date", "NULL", "2024-05-01", 5),
        ("cancelled_at", "0000-00-00 00:00:00", "2024-05-01 10:00:00", 5),
        ("Return_Status", "Not Returned", "Returned", 5),
        ("status", "No refund", "Cancelled - no stock", 5),
        ("free_return", "yes", "no", 6),
        ("return_by_date", "2024-05-01", "2024-05-02", 6),
    ],
)
def test_only_returned_lines_are_left_out(tmp_path, column, kept, other, count):
    rows = (f"u{n % 2},p{n % 3},{kept if n else other}" for n in range(6))
    links = init(tmp_path, {"log.csv": lines(f"user,item,{column}", *rows)}).links("log")
    assert links == [(f"u{n % 2}", f"p{n % 3}", 1) for n in range(6 - count, 6)]


@pytest.mark.parametrize(
    ("header", "cells", "weights"),
    [
        ("type,qty", ["sale,1", "sale,-1", "view,0", "view,"], [10, 1, 1]),
        ("quantity-purchased", ["1", "-1", "2", "3"], [1, 2, 3]),
    ],
)
def test_a_negative_quantity_is_always_a_return(tmp_path, header, cells, weights):
    rows = (f"u{n % 2},p{n % 3},{cell}" for n, cell in enumerate(cells))
    found = init(tmp_path, {"log.csv": lines(f"user,item,{header}", *rows)})
    assert [weight for _, _, weight in found.links("log")] == weights
    assert "1 row is left out: returns" in found.messages


@pytest.mark.parametrize(
    ("column", "count"), [("product_rating", 8), ("rating", 30), ("weight", 30)]
)
def test_what_belongs_to_the_item_is_no_weight(tmp_path, column, count):
    rows = (f"u{n % 4},p{n % 3},{[4.5, 2.1, 3.9][n % 3]}" for n in range(count))
    found = init(tmp_path, {"log.csv": lines(f"user,item,{column}", *rows)})
    assert {weight for _, _, weight in found.links("log")} == {1}
    assert found.records["items"]["p1"] == {column: 2.1}


def test_analytics_ids_hold_a_point(tmp_path):
    rows = (f"{'view_item' if n else 'purchase'},{n % 2}5.17000,p{n % 3}" for n in range(6))
    found = init(tmp_path, {"log.csv": lines("event_name,user_pseudo_id,item_id", *rows)})
    assert found.links("log")[:2] == [("05.17000", "p0", 10), ("15.17000", "p1", 1)]


@pytest.mark.parametrize(
    ("header", "cancelled"),
    [
        ("Code client;Référence produit;Désignation;Qté;Statut", "Annulée"),
        ("Klantnummer;Artikelnummer;Omschrijving;Aantal;Status", "Geannuleerd"),
        ("Cliente;Producto;Descripción;Cantidad;Estado", "Cancelado"),
    ],
)
def test_returns_in_other_languages(tmp_path, header, cancelled):
    rows = ["a;1;Oak stool;2;OK", "a;2;Wool throw;1;OK", "b;1;Oak stool;-1;OK", f"b;2;Wool throw;1;{cancelled}"]  # fmt: skip
    found = init(tmp_path, {"log.csv": lines(header, *rows)})
    assert found.links("log") == [("a", "1", 2), ("a", "2", 1)]
    assert "columns left out" not in found.messages
