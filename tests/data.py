"""Small generated data with a known structure: everything belongs to one of a few aisles."""

import json
import random

AISLES = 6
FIELDS = {
    "title": "text",
    "brand": "category",
    "tags": "categories",
    "price": "number",
    "added": "date",
    "in_stock": {"type": "boolean", "embed": False},
}
CONFIG = """
[model]
dim = 32
{model}
[tables.items]
source = "items.jsonl"
id = "id"
[tables.items.fields]
title = "text"
brand = "category"
tags = "categories"
price = "number"
added = "date"
in_stock = {{ type = "boolean", embed = false }}
"""
LIKES = """
[tables.users]
[tables.likes]
source = "likes.jsonl"
fields = { user = { type = "ref", table = "users" }, item = { type = "ref", table = "items" } }
"""
REFS = {"user": {"type": "ref", "table": "users"}, "item": {"type": "ref", "table": "items"}}


def aisle(key):
    return int(key[1:]) % AISLES


def item(number):
    draw, own = random.Random(number), number % AISLES
    return {
        "id": f"i{number}",
        "title": " ".join(f"word{own}x{draw.randrange(12)}" for _ in range(3)) + " thing",
        "brand": f"brand{own}x{draw.randrange(4)}",
        "tags": sorted({f"tag{own}x{draw.randrange(6)}" for _ in range(3)}),
        "price": 20 * own + draw.randrange(20),
        "added": f"20{10 + own}-0{draw.randrange(1, 10)}-15",
        "in_stock": draw.random() < 0.5,
    }


def items(count=300):
    return [item(number) for number in range(count)]


def taste(user):
    """Each user likes two aisles, which nothing in the catalogue connects."""
    return {aisle(user), (aisle(user) + 3) % AISLES}


def likes(users=120, count=300, each=12):
    rows = []
    for user in (f"u{number}" for number in range(users)):
        liked = [number for number in range(count) if number % AISLES in taste(user)]
        rows += [{"user": user, "item": f"i{n}"} for n in random.Random(user).sample(liked, each)]
    return rows


def catalogue(records, fields=FIELDS, **model):
    return {
        "model": {"dim": 32} | model,
        "tables": {"items": {"source": records, "id": "id", "fields": fields}},
    }


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


def conllu(sentences=1500):
    """Each sentence is mostly about one aisle, and its first word heads the others."""
    draw, lines = random.Random(0), []
    for number in range(sentences):
        for at in range(1, 7):
            own = number if draw.random() < 0.9 else draw.randrange(AISLES)
            word, tag = f"word{own % AISLES}x{draw.randrange(12)}", "NN" if at > 1 else "VB"
            lines.append(f"{at}\t{word}\t_\t_\t{tag}\t_\t{int(at > 1)}\tobj\t_\t_\n")
        lines.append("\n")
    return "".join(lines)
