package main

import (
	"fmt"
	"log"
	"os"
	"strings"

	ts "github.com/aliyun/aliyun-tablestore-go-sdk/tablestore"
)

const table = "orders"

func must[T any](value T, err error) T {
	if err != nil {
		log.Panic(err)
	}
	return value
}

func same(found, expected any) {
	if fmt.Sprint(found) != fmt.Sprint(expected) {
		log.Panicf("found %v, expected %v", found, expected)
	}
}

func key(id int64) *ts.PrimaryKey {
	key := new(ts.PrimaryKey)
	key.AddPrimaryKeyColumn("user", "u1")
	key.AddPrimaryKeyColumn("id", id)
	return key
}

func put(client *ts.TableStoreClient, id int64, seller string) (*ts.PutRowResponse, error) {
	change := &ts.PutRowChange{TableName: table, PrimaryKey: key(id)}
	change.AddColumn("seller", seller)
	change.AddColumn("price", 9.5)
	change.AddColumn("paid", true)
	change.AddColumn("md5", []byte{0, 255})
	change.SetCondition(ts.RowExistenceExpectation_EXPECT_NOT_EXIST)
	return client.PutRow(&ts.PutRowRequest{PutRowChange: change})
}

func main() {
	client := ts.NewClient(os.Args[1], "local", "tester", "polydex")
	meta := &ts.TableMeta{TableName: table}
	meta.AddPrimaryKeyColumn("user", ts.PrimaryKeyType_STRING)
	meta.AddPrimaryKeyColumn("id", ts.PrimaryKeyType_INTEGER)
	must(client.CreateTable(&ts.CreateTableRequest{
		TableMeta: meta, TableOption: ts.NewTableOption(-1, 1), ReservedThroughput: &ts.ReservedThroughput{},
	}))
	same(must(client.ListTable()).TableNames, []string{table})
	columns := &ts.AddDefinedColumnRequest{TableName: table}
	columns.AddDefinedColumn("seller", ts.DefinedColumn_STRING)
	must(client.AddDefinedColumn(columns))
	streaming := &ts.StreamSpecification{EnableStream: true, ExpirationTime: 24}
	stream := must(client.UpdateTable(&ts.UpdateTableRequest{TableName: table, StreamSpec: streaming})).StreamDetails

	must(put(client, 1, "杭州"))
	must(put(client, 2, "s2"))
	must(put(client, 3, "s3"))
	_, err := put(client, 1, "again")
	same(strings.Contains(fmt.Sprint(err), "OTSConditionCheckFail"), true)
	update := &ts.UpdateRowChange{TableName: table, PrimaryKey: key(1)}
	update.PutColumn("price", 2.5)
	update.DeleteColumn("paid")
	update.SetCondition(ts.RowExistenceExpectation_IGNORE)
	must(client.UpdateRow(&ts.UpdateRowRequest{UpdateRowChange: update}))
	removal := &ts.DeleteRowChange{TableName: table, PrimaryKey: key(3)}
	removal.SetCondition(ts.RowExistenceExpectation_IGNORE)
	must(client.DeleteRow(&ts.DeleteRowRequest{DeleteRowChange: removal}))
	one := &ts.SingleRowQueryCriteria{TableName: table, PrimaryKey: key(1), MaxVersion: 1}
	cells := map[string]any{}
	for _, cell := range must(client.GetRow(&ts.GetRowRequest{SingleRowQueryCriteria: one})).Columns {
		cells[cell.ColumnName] = cell.Value
	}
	same(cells, "map[md5:[0 255] price:2.5 seller:杭州]")

	index := &ts.IndexMeta{IndexName: "by_seller", Primarykey: []string{"seller"}}
	must(client.CreateIndex(&ts.CreateIndexRequest{MainTableName: table, IndexMeta: index, IncludeBaseData: true}))
	same(must(client.DescribeTable(&ts.DescribeTableRequest{TableName: table})).IndexMetas[0].IndexName, "by_seller")
	low, high := new(ts.PrimaryKey), new(ts.PrimaryKey)
	for _, name := range []string{"seller", "user", "id"} {
		low.AddPrimaryKeyColumnWithMinValue(name)
		high.AddPrimaryKeyColumnWithMaxValue(name)
	}
	all := &ts.RangeRowQueryCriteria{TableName: "by_seller", StartPrimaryKey: low, EndPrimaryKey: high, MaxVersion: 1}
	var sellers []any
	for _, row := range must(client.GetRange(&ts.GetRangeRequest{RangeRowQueryCriteria: all})).Rows {
		sellers = append(sellers, row.PrimaryKey.PrimaryKeys[0].Value)
	}
	same(sellers, "[s2 杭州]")
	must(client.DeleteIndex(&ts.DeleteIndexRequest{MainTableName: table, IndexName: "by_seller"}))

	shard := must(client.DescribeStream(&ts.DescribeStreamRequest{StreamId: stream.StreamId})).Shards[0].SelfShard
	start := must(client.GetShardIterator(&ts.GetShardIteratorRequest{StreamId: stream.StreamId, ShardId: shard}))
	var actions []ts.ActionType
	for _, record := range must(client.GetStreamRecord(&ts.GetStreamRecordRequest{ShardIterator: start.ShardIterator})).Records {
		actions = append(actions, record.Type)
	}
	same(actions, []ts.ActionType{ts.AT_Put, ts.AT_Put, ts.AT_Put, ts.AT_Update, ts.AT_Delete})

	useSearchIndex(client)
}
