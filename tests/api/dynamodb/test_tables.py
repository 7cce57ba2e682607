from tests.api.dynamodb.support import create_table, index


def test_a_table_comes_and_goes(ddb):
    made = create_table(
        ddb, gsis=[index("by_g", "g h", "n", ["x"])], lsis=[index("table", "pk", "n")], types={"n": "N"}
    )
    assert ddb.describe_table(TableName="things")["Table"] == made
    assert ddb.list_tables()["TableNames"] == ["things"]
    assert ddb.delete_table(TableName="things")["TableDescription"]["TableStatus"] == "DELETING"
    assert ddb.list_tables()["TableNames"] == []
