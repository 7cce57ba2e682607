import json

import pytest


def test_each_kind_is_created_from_flags_and_waited_for(shop):
    local = shop.json("index create orders by_time --kind local --key user,ts --include all")
    spread = shop.json("index create orders by_seller --key seller,ts --include price")
    search = shop.json(
        "index create orders find --fields ts:long,title:text:english --shards 2 --routing user --presort ts:desc"
    )
    assert [(index["kind"], index["state"], index["rows"]) for index in (local, spread, search)] == [
        ("local", "active", 12),
        ("global", "active", 12),
        ("search", "active", 12),
    ]
    assert (local["include"], spread["include"]) == ("all", ["price"])
    assert search["fields"]["title"] == {"type": "text", "analyzer": "english"}

    assert "by_seller global seller, ts active 12 0" in shop.lines("index list orders")
    assert "find search ts, title active 12 0" in shop.lines("table show orders")
    assert "Key seller, ts, user, id" in shop.lines("index show orders by_seller")
    shown = set(shop.lines("index show orders find"))
    assert {"Shards 2", "Routing user", "Pre-sort ts:desc", "title text analyzer=english"} <= shown

    assert shop.json("index drop orders by_time") == {"dropped": "by_time"}
    assert {index["name"] for index in shop.json("index list orders")} == {"by_seller", "find"}


def test_partial_indexes_say_so(shop):
    fresh = shop.json("index create orders fresh --key seller --new-rows-only")
    assert (fresh["rows"], fresh["partial"]) == (0, True)
    assert "This index holds only some of the table's rows." in shop.lines(
        """query orders --using fresh --where '{"term": {"seller": "s0"}}'"""
    )
    hot = shop.json("index create orders hot --fields ts:long --ttl 60 --ttl-field ts:s")
    assert hot["ttl"] == {"seconds": 60, "field": "ts", "unit": "s"}


def test_an_index_that_was_not_waited_for_is_finished_by_repeating_the_command(shop):
    assert shop.json("index create orders by_seller --key seller --no-wait")["name"] == "by_seller"
    finished = shop.json("index create orders by_seller --key seller")
    assert (finished["state"], finished["rows"]) == ("active", 12)


def test_switch_and_back(shop):
    shop.text("index create orders find --fields seller:keyword")
    shop.text("""index create orders next '{"fields": {"price": {"type": "double"}}}' --replaces find""")
    assert "State active, standby of find" in shop.lines("index show orders next")
    shop.text("index switch orders find")
    assert list(shop.json("index show orders find")["fields"]) == ["price"]
    shop.text("index switch orders find")
    assert list(shop.json("index show orders find")["fields"]) == ["seller"]


@pytest.mark.parametrize(("key_type", "field_type", "tenant"), [("string", "keyword", "7"), ("integer", "long", 7)])
def test_tenant_fields(anywhere, key_type, field_type, tenant):
    anywhere.text(f"table create items --key shop:{key_type},id:integer")
    anywhere.text("table put items -", json.dumps({"shop": tenant, "id": 1, "colour": "red"}).encode())
    anywhere.text(f"index create items find --fields shop:{field_type} --pool keyword:2,long:1")
    anywhere.text("index tenant items find 7 --fields colour:keyword")
    assert {"Free keyword=1, long=1", "colour keyword slot=keyword_1"} <= set(
        anywhere.lines("index tenant items find 7")
    )
    where = {"and": [{"term": {"shop": tenant}}, {"term": {"colour": "red"}}]}
    assert anywhere.json(f"query items --using find --count --where '{json.dumps(where)}'")["total"] == 1
    assert anywhere.json("index tenant items find 7 '{}'")["fields"] == {}
