import com.alicloud.openservices.tablestore.*;
import com.alicloud.openservices.tablestore.model.*;
import com.alicloud.openservices.tablestore.model.search.*;
import com.alicloud.openservices.tablestore.model.search.agg.AggregationBuilders;
import com.alicloud.openservices.tablestore.model.search.groupby.GroupByBuilders;
import com.alicloud.openservices.tablestore.model.search.query.QueryBuilders;
import com.alicloud.openservices.tablestore.model.search.sort.*;
import com.alicloud.openservices.tablestore.model.sql.*;
import java.time.*;
import java.util.*;

public class Smoke {
    static final String TABLE = "orders";
    static final String PRODUCTS = "products";
    static final String INDEX = "find";
    static final String CITY = "\u676d\u5dde";

    public static void main(String[] args) {
        ClientConfiguration configuration = new ClientConfiguration();
        configuration.setEnableRequestCompression(true);
        configuration.setEnableResponseCompression(true);
        configuration.setEnableResponseContentMD5Checking(true);
        SyncClient client = new SyncClient(args[0], "tester", "polydex", "local", configuration);
        try {
            createTable(client);
            writeRows(client);
            readIndex(client);
            readStream(client);
            fillProducts(client);
            search(client);
            scan(client);
            askInSql(client);
            DeleteSearchIndexRequest removal = new DeleteSearchIndexRequest();
            removal.setTableName(PRODUCTS);
            removal.setIndexName(INDEX);
            client.deleteSearchIndex(removal);
            failCondition(client);
        } finally {
            client.shutdown();
        }
    }

    static void createTable(SyncClient client) {
        TableMeta meta = new TableMeta(TABLE);
        meta.addPrimaryKeyColumn("user", PrimaryKeyType.STRING);
        meta.addPrimaryKeyColumn("id", PrimaryKeyType.INTEGER);
        meta.addDefinedColumn("seller", DefinedColumnType.STRING);
        meta.addDefinedColumn("unused", DefinedColumnType.DOUBLE);
        CreateTableRequest request = new CreateTableRequest(meta, new TableOptions(-1, 1));
        request.setStreamSpecification(new StreamSpecification(true, 24));
        client.createTable(request);
        same(client.listTable().getTableNames(), List.of(TABLE));
        DeleteDefinedColumnRequest removal = new DeleteDefinedColumnRequest();
        removal.setTableName(TABLE);
        removal.addDefinedColumn("unused");
        client.deleteDefinedColumn(removal);
        same(describe(client).getTableMeta().getDefinedColumnMap().keySet(), Set.of("seller"));
    }

    static void writeRows(SyncClient client) {
        BatchWriteRowRequest batch = new BatchWriteRowRequest();
        List.of(put(1, CITY), put(2, "s2"), put(3, "s3")).forEach(batch::addRowChange);
        same(client.batchWriteRow(batch).isAllSucceed(), true);
        RowUpdateChange update = new RowUpdateChange(TABLE, key(1));
        client.updateRow(new UpdateRowRequest(update.put("price", ColumnValue.fromDouble(2.5)).deleteColumns("paid")));
        client.deleteRow(new DeleteRowRequest(new RowDeleteChange(TABLE, key(3))));
        SingleRowQueryCriteria one = new SingleRowQueryCriteria(TABLE, key(1));
        one.setMaxVersions(1);
        Row row = client.getRow(new GetRowRequest(one)).getRow();
        same(Arrays.stream(row.getColumns()).map(Column::getName).toList(), List.of("md5", "price", "seller"));
        same(row.getLatestColumn("seller").getValue().asString(), CITY);
    }

    // Last, because a call that follows a refusal at once can get a connection that the SDK is closing.
    static void failCondition(SyncClient client) {
        try {
            client.putRow(new PutRowRequest(put(1, "again")));
            throw new AssertionError("the condition held");
        } catch (TableStoreException error) {
            same(error.getErrorCode(), "OTSConditionCheckFail");
        }
    }

    static void readIndex(SyncClient client) {
        IndexMeta index = new IndexMeta("by_seller");
        index.addPrimaryKeyColumn("seller");
        client.createIndex(new CreateIndexRequest(TABLE, index, true));
        same(describe(client).getIndexMeta().get(0).getIndexName(), "by_seller");
        RangeRowQueryCriteria all = new RangeRowQueryCriteria("by_seller");
        all.setInclusiveStartPrimaryKey(bound(PrimaryKeyValue.INF_MIN));
        all.setExclusiveEndPrimaryKey(bound(PrimaryKeyValue.INF_MAX));
        all.setMaxVersions(1);
        List<Row> rows = client.getRange(new GetRangeRequest(all)).getRows();
        same(rows.stream().map(row -> row.getPrimaryKey().getPrimaryKeyColumn(0).getValue().asString()).toList(),
                List.of("s2", CITY));
        client.deleteIndex(new DeleteIndexRequest(TABLE, "by_seller"));
    }

    static void readStream(SyncClient client) {
        String stream = describe(client).getStreamDetails().getStreamId();
        String shard = client.describeStream(new DescribeStreamRequest(stream)).getShards().get(0).getShardId();
        String start = client.getShardIterator(new GetShardIteratorRequest(stream, shard)).getShardIterator();
        List<StreamRecord> records = client.getStreamRecord(new GetStreamRecordRequest(start)).getRecords();
        same(records.stream().map(record -> record.getRecordType().name()).toList(),
                List.of("PUT", "PUT", "PUT", "UPDATE", "DELETE"));
    }

    static void fillProducts(SyncClient client) {
        TableMeta meta = new TableMeta(PRODUCTS);
        meta.addPrimaryKeyColumn("id", PrimaryKeyType.INTEGER);
        client.createTable(new CreateTableRequest(meta, new TableOptions(-1, 1)));
        IndexSchema schema = new IndexSchema();
        schema.setFieldSchemas(List.of(
                new FieldSchema("title", FieldType.TEXT).setIndex(true),
                new FieldSchema("seller", FieldType.KEYWORD).setIndex(true).setEnableSortAndAgg(true),
                new FieldSchema("price", FieldType.DOUBLE).setIndex(true).setEnableSortAndAgg(true)));
        CreateSearchIndexRequest request = new CreateSearchIndexRequest(PRODUCTS, INDEX);
        request.setIndexSchema(schema);
        client.createSearchIndex(request);
        long id = 0;
        for (String title : List.of("tea", "green tea", "coffee", "black tea", "green tea", "tea")) {
            PrimaryKey key = new PrimaryKey(List.of(new PrimaryKeyColumn("id", PrimaryKeyValue.fromLong(++id))));
            client.putRow(new PutRowRequest(new RowPutChange(PRODUCTS, key)
                    .addColumn("title", ColumnValue.fromString(title))
                    .addColumn("seller", ColumnValue.fromString(id % 2 == 0 ? "even" : "odd"))
                    .addColumn("price", ColumnValue.fromDouble(1.5 * id))));
        }
        ListSearchIndexRequest listing = new ListSearchIndexRequest();
        listing.setTableName(PRODUCTS);
        same(client.listSearchIndex(listing).getIndexInfos().get(0).getIndexName(), INDEX);
        DescribeSearchIndexRequest asking = new DescribeSearchIndexRequest();
        asking.setTableName(PRODUCTS);
        asking.setIndexName(INDEX);
        DescribeSearchIndexResponse described = client.describeSearchIndex(asking);
        same(described.getSchema().getFieldSchemas().get(0).getAnalyzer(), FieldSchema.Analyzer.SingleWord);
        same(described.getSyncStat().getSyncPhase(), SyncStat.SyncPhase.INCR);
    }

    static void search(SyncClient client) {
        var tea = QueryBuilders.bool()
                .must(QueryBuilders.match("title", "tea"))
                .filter(QueryBuilders.range("price").greaterThanOrEqual(2.0));
        SearchResponse first = client.search(new SearchRequest(PRODUCTS, INDEX, SearchQuery.newBuilder()
                .query(tea).limit(3).getTotalCount(true)
                .sort(new Sort(List.of(new FieldSort("price", SortOrder.DESC))))
                .addAggregation(AggregationBuilders.sum("total", "price"))
                .addGroupBy(GroupByBuilders.groupByField("sellers", "seller"))
                .build()));
        same(ids(first.getRows()), List.of(6L, 5L, 4L));
        same(first.getTotalCount(), 4L);
        same(first.getAggregationResults().getAsSumAggregationResult("total").getValue(), 25.5);
        var largest = first.getGroupByResults().getAsGroupByFieldResult("sellers").getGroupByFieldResultItems().get(0);
        same(List.of(largest.getKey(), largest.getRowCount()), List.of("even", 3L));
        SearchResponse second = client.search(new SearchRequest(
                PRODUCTS, INDEX, SearchQuery.newBuilder().query(tea).limit(3).token(first.getNextToken()).build()));
        same(ids(second.getRows()), List.of(2L));
        same(second.getNextToken() == null, true);
    }

    static void scan(SyncClient client) {
        ComputeSplitsResponse splits = client.computeSplits(ComputeSplitsRequest.newBuilder()
                .tableName(PRODUCTS).splitsOptions(new SearchIndexSplitsOptions(INDEX)).build());
        ScanQuery query = ScanQuery.newBuilder()
                .query(QueryBuilders.matchAll()).limit(4).currentParallelId(0).maxParallel(splits.getSplitsSize()).build();
        List<Row> rows = new ArrayList<>();
        client.createParallelScanIterator(ParallelScanRequest.newBuilder()
                .tableName(PRODUCTS).indexName(INDEX).scanQuery(query).sessionId(splits.getSessionId())
                .returnAllColumnsFromIndex(true).build()).forEachRemaining(rows::add);
        same(ids(rows).stream().sorted().toList(), List.of(1L, 2L, 3L, 4L, 5L, 6L));
    }

    static void askInSql(SyncClient client) {
        String mapping = "CREATE TABLE products (id BIGINT PRIMARY KEY, title MEDIUMTEXT, price DOUBLE)";
        same(client.sqlQuery(new SQLQueryRequest(mapping)).getSQLStatementType(), SQLStatementType.SQL_CREATE_TABLE);
        SQLRow row = client.sqlQuery(new SQLQueryRequest("SELECT count(*), max(price), min(title), x'00ff', true, NULL, "
                + "from_unixtime(90061.5), date('2024-02-29'), timediff('2024-01-02', '2024-01-01') "
                + "FROM products WHERE text_match(title, 'green')")).getSQLResultSet().next();
        same(Arrays.asList(row.getLong("count(*)"), row.getDouble(1), row.getString(2), row.getBinary(3),
                        row.getBoolean(4), row.get(5)),
                Arrays.asList(2L, 7.5, "green tea", java.nio.ByteBuffer.wrap(new byte[] {0, -1}), true, null));
        same(List.of(row.getDateTime(6).toInstant(), row.getDate(7), row.getTime(8)),
                List.of(Instant.ofEpochMilli(90061500), LocalDate.of(2024, 2, 29), Duration.ofDays(1)));
        client.sqlQuery(new SQLQueryRequest("DROP MAPPING TABLE products"));
    }

    static List<Long> ids(List<Row> rows) {
        return rows.stream().map(row -> row.getPrimaryKey().getPrimaryKeyColumn(0).getValue().asLong()).toList();
    }

    static DescribeTableResponse describe(SyncClient client) {
        return client.describeTable(new DescribeTableRequest(TABLE));
    }

    static RowPutChange put(long id, String seller) {
        RowPutChange change = new RowPutChange(TABLE, key(id))
                .addColumn("seller", ColumnValue.fromString(seller))
                .addColumn("price", ColumnValue.fromDouble(9.5))
                .addColumn("paid", ColumnValue.fromBoolean(true))
                .addColumn("md5", ColumnValue.fromBinary(new byte[] {0, -1}));
        change.setCondition(new Condition(RowExistenceExpectation.EXPECT_NOT_EXIST));
        return change;
    }

    static PrimaryKey key(long id) {
        return PrimaryKeyBuilder.createPrimaryKeyBuilder()
                .addPrimaryKeyColumn("user", PrimaryKeyValue.fromString("u1"))
                .addPrimaryKeyColumn("id", PrimaryKeyValue.fromLong(id))
                .build();
    }

    static PrimaryKey bound(PrimaryKeyValue end) {
        PrimaryKeyBuilder key = PrimaryKeyBuilder.createPrimaryKeyBuilder();
        List.of("seller", "user", "id").forEach(name -> key.addPrimaryKeyColumn(name, end));
        return key.build();
    }

    static void same(Object found, Object expected) {
        if (!expected.equals(found)) {
            throw new AssertionError("found " + found + ", expected " + expected);
        }
    }
}
