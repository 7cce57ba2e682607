import com.alicloud.openservices.tablestore.*;
import com.alicloud.openservices.tablestore.model.*;
import java.util.*;

public class Smoke {
    static final String TABLE = "orders";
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
        try {
            client.putRow(new PutRowRequest(put(1, "again")));
            throw new AssertionError("the condition held");
        } catch (TableStoreException error) {
            same(error.getErrorCode(), "OTSConditionCheckFail");
        }
        RowUpdateChange update = new RowUpdateChange(TABLE, key(1));
        client.updateRow(new UpdateRowRequest(update.put("price", ColumnValue.fromDouble(2.5)).deleteColumns("paid")));
        client.deleteRow(new DeleteRowRequest(new RowDeleteChange(TABLE, key(3))));
        SingleRowQueryCriteria one = new SingleRowQueryCriteria(TABLE, key(1));
        one.setMaxVersions(1);
        Row row = client.getRow(new GetRowRequest(one)).getRow();
        same(Arrays.stream(row.getColumns()).map(Column::getName).toList(), List.of("md5", "price", "seller"));
        same(row.getLatestColumn("seller").getValue().asString(), CITY);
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
