const assert = require("node:assert/strict");
const TableStore = require("tablestore");

const { Long, FieldType, QueryType, ColumnReturnType } = TableStore;
const tableName = "products";
const index = { tableName, indexName: "find" };
const ids = (page) => page.rows.map((row) => Number(row.primaryKey[0].value));

async function fill(client) {
  await client.createTable({
    tableMeta: { tableName, primaryKey: [{ name: "id", type: "INTEGER" }] },
    reservedThroughput: { capacityUnit: { read: 0, write: 0 } },
    tableOptions: { timeToLive: -1, maxVersions: 1 },
  });
  const fieldSchemas = [
    { fieldName: "title", fieldType: FieldType.TEXT, index: true },
    { fieldName: "seller", fieldType: FieldType.KEYWORD, index: true, enableSortAndAgg: true },
    { fieldName: "price", fieldType: FieldType.DOUBLE, index: true, enableSortAndAgg: true },
  ];
  await client.createSearchIndex({ ...index, schema: { fieldSchemas } });
  for (const [at, title] of ["tea", "green tea", "coffee", "black tea", "green tea", "tea"].entries()) {
    await client.putRow({
      tableName,
      condition: new TableStore.Condition(TableStore.RowExistenceExpectation.IGNORE, null),
      primaryKey: [{ id: Long.fromNumber(at + 1) }],
      attributeColumns: [{ title }, { seller: at % 2 ? "even" : "odd" }, { price: 1.5 * (at + 1) }],
    });
  }
  assert.equal((await client.listSearchIndex({ tableName })).indices[0].indexName, "find");
  assert.equal((await client.describeSearchIndex(index)).schema.fieldSchemas[0].analyzer, "single_word");
}

async function search(client) {
  const tea = { queryType: QueryType.MATCH_QUERY, query: { fieldName: "title", text: "tea" } };
  const dear = { queryType: QueryType.RANGE_QUERY, query: { fieldName: "price", rangeFrom: 2, includeLower: true } };
  const query = { queryType: QueryType.BOOL_QUERY, query: { mustQueries: [tea], filterQueries: [dear] } };
  const columnToGet = { returnType: ColumnReturnType.RETURN_NONE };
  const find = (options) => client.search({ ...index, columnToGet, searchQuery: { query, limit: 3, ...options } });
  const first = await find({
    getTotalCount: true,
    sort: { sorters: [{ fieldSort: { fieldName: "price", order: TableStore.SortOrder.SORT_ORDER_DESC } }] },
    aggs: { aggs: [{ name: "total", type: TableStore.AggregationType.AGG_SUM, body: { fieldName: "price" } }] },
    groupBys: {
      groupBys: [{ name: "sellers", type: TableStore.GroupByType.GROUP_BY_FIELD, body: { fieldName: "seller" } }],
    },
  });
  assert.deepEqual([ids(first), first.totalCounts, first.aggs.aggResults[0].aggResult.value], [[6, 5, 4], "4", 25.5]);
  const [largest] = first.groupBys.groupByResults[0].groupByResult.items;
  assert.deepEqual([largest.key, Number(largest.rowCount)], ["even", 3]);
  const second = await find({ offset: 0, token: first.nextToken });
  assert.deepEqual([ids(second), second.nextToken.length], [[2], 0]);
}

async function scan(client) {
  const { sessionId, splitsSize } = await client.computeSplits({ tableName, searchIndexSplitsOptions: index });
  const query = { queryType: QueryType.MATCH_ALL_QUERY };
  const scanQuery = { query, limit: 4, currentParallelId: 0, maxParallel: splitsSize };
  const columnToGet = { returnType: ColumnReturnType.RETURN_ALL_FROM_INDEX };
  const found = [];
  do {
    const page = await client.parallelScan({ ...index, sessionId, scanQuery, columnToGet });
    found.push(...ids(page));
    scanQuery.token = page.nextToken;
  } while (scanQuery.token?.length);
  assert.deepEqual(found.sort(), [1, 2, 3, 4, 5, 6]);
}

async function askInSql(client) {
  await client.sqlQuery({ query: "CREATE TABLE products (id BIGINT PRIMARY KEY, title MEDIUMTEXT, price DOUBLE)" });
  const query = `SELECT count(*), max(price), 'é', x'00ff', true, NULL FROM products WHERE text_match(title, "green")`;
  const { sqlRows } = await client.sqlQuery({ query });
  const [count, price, text, blob, ...rest] = [0, 1, 2, 3, 4, 5].map((column) => sqlRows.get(0, column));
  const found = [count.toFloat64(), price, text, [...Buffer.from(blob.valueArray())], ...rest];
  assert.deepEqual(found, [2, 7.5, "é", [0, 255], true, null]);
  await client.sqlQuery({ query: "DROP MAPPING TABLE products" });
}

module.exports = async function useSearchIndex(client) {
  for (const step of [fill, search, scan, askInSql]) await step(client);
  await client.deleteSearchIndex(index);
};
