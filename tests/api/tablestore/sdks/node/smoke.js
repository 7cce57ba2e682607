const assert = require("node:assert/strict");
const TableStore = require("tablestore");
const useSearchIndex = require("./search");

const { Long, Condition, RowExistenceExpectation: Expect, INF_MIN, INF_MAX } = TableStore;
const client = new TableStore.Client({
  endpoint: process.argv[2],
  accessKeyId: "tester",
  secretAccessKey: "polydex",
  instancename: "local",
  maxRetries: 0,
});
const tableName = "orders";
const key = (id) => [{ user: "u1" }, { id: Long.fromNumber(id) }];
const cells = (row) => Object.fromEntries(row.attributes.map((cell) => [cell.columnName, cell.columnValue]));
const bound = (end) => [{ seller: end }, { user: end }, { id: end }];

async function main() {
  await client.createTable({
    tableMeta: {
      tableName,
      primaryKey: [
        { name: "user", type: "STRING" },
        { name: "id", type: "INTEGER" },
      ],
      definedColumn: [{ name: "seller", type: TableStore.DefinedColumnType.DCT_STRING }],
    },
    reservedThroughput: { capacityUnit: { read: 0, write: 0 } },
    tableOptions: { timeToLive: -1, maxVersions: 1 },
  });
  assert.deepEqual((await client.listTable({})).tableNames, [tableName]);
  await client.updateTable({ tableName, tableOptions: { maxTimeDeviation: 600 } });

  const put = (id, seller) =>
    client.putRow({
      tableName,
      condition: new Condition(Expect.EXPECT_NOT_EXIST, null),
      primaryKey: key(id),
      attributeColumns: [{ seller }, { price: 9.5 }, { paid: true }, { md5: Buffer.from([0, 255]) }],
    });
  await put(1, "杭州");
  await put(2, "s2");
  await put(3, "s3");
  await assert.rejects(put(1, "again"), /OTSConditionCheckFail/);
  const condition = new Condition(Expect.IGNORE, null);
  const updateOfAttributeColumns = [{ PUT: [{ price: 2.5 }] }, { DELETE_ALL: ["paid"] }];
  const sold = new TableStore.SingleColumnCondition("seller", "杭州", TableStore.ComparatorType.EQUAL);
  const ifSold = new Condition(Expect.EXPECT_EXIST, sold);
  await client.updateRow({ tableName, condition: ifSold, primaryKey: key(1), updateOfAttributeColumns });
  await client.deleteRow({ tableName, condition, primaryKey: key(3) });
  const { row } = await client.getRow({ tableName, primaryKey: key(1), maxVersions: 1 });
  assert.deepEqual(cells(row), { md5: Buffer.from([0, 255]), price: 2.5, seller: "杭州" });

  const indexMeta = { name: "by_seller", primaryKey: ["seller"], definedColumn: [] };
  await client.createIndex({ mainTableName: tableName, indexMeta, includeBaseData: true });
  assert.equal((await client.describeTable({ tableName })).indexMetas[0].name, "by_seller");
  const { rows } = await client.getRange({
    tableName: "by_seller",
    direction: TableStore.Direction.FORWARD,
    inclusiveStartPrimaryKey: bound(INF_MIN),
    exclusiveEndPrimaryKey: bound(INF_MAX),
    maxVersions: 1,
  });
  assert.deepEqual(rows.map((found) => found.primaryKey[0].value), ["s2", "杭州"]);
  await client.dropIndex({ mainTableName: tableName, indexName: "by_seller" });
  await useSearchIndex(client);
}

main().catch((error) => {
  console.error(error);
  process.exit(1);
});
