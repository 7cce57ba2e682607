import assert from "node:assert/strict";
import * as low from "@aws-sdk/client-dynamodb";
import { DynamoDBDocument, NumberValue, paginateScan } from "@aws-sdk/lib-dynamodb";

const [endpoint, accessKeyId, secretAccessKey] = process.argv.slice(2);
const options = { endpoint, region: "us-east-1", maxAttempts: 1 };
const client = new low.DynamoDB({ ...options, credentials: { accessKeyId, secretAccessKey } });
const documents = DynamoDBDocument.from(client);
const TableName = "orders";

await client.createTable({
  TableName,
  BillingMode: "PAY_PER_REQUEST",
  KeySchema: [
    { AttributeName: "user", KeyType: "HASH" },
    { AttributeName: "id", KeyType: "RANGE" },
  ],
  AttributeDefinitions: [
    { AttributeName: "user", AttributeType: "S" },
    { AttributeName: "id", AttributeType: "N" },
    { AttributeName: "seller", AttributeType: "S" },
  ],
  GlobalSecondaryIndexes: [
    {
      IndexName: "by_seller",
      KeySchema: [{ AttributeName: "seller", KeyType: "HASH" }],
      Projection: { ProjectionType: "KEYS_ONLY" },
    },
  ],
});
const { reason } = await low.waitUntilTableExists({ client, maxWaitTime: 60 }, { TableName });
assert.ok(reason.Table.CreationDateTime instanceof Date);

const key = (id) => ({ user: "u1", id });
const first = { ...key(1), seller: "杭州", price: 2.5, md5: new Uint8Array([0, 255]), tags: new Set(["a"]), note: null };
await documents.put({ TableName, Item: first });
assert.deepEqual((await documents.get({ TableName, Key: key(1) })).Item, first);
await documents.batchWrite({ RequestItems: { orders: [2, 3].map((id) => ({ PutRequest: { Item: key(id) } })) } });
await documents.update({
  TableName,
  Key: key(2),
  UpdateExpression: "ADD price :price",
  ExpressionAttributeValues: { ":price": NumberValue.from("0.10000000000000000000000000000000000001") },
});

const { Items } = await documents.query({
  TableName,
  IndexName: "by_seller",
  KeyConditionExpression: "seller = :seller",
  ExpressionAttributeValues: { ":seller": "杭州" },
});
assert.deepEqual(Items, [{ ...key(1), seller: "杭州" }]);
const seen = [];
for await (const page of paginateScan({ client: documents, pageSize: 2 }, { TableName, ProjectionExpression: "id" })) {
  seen.push(...page.Items.map((item) => item.id));
}
assert.deepEqual(seen, [1, 2, 3]);

const absent = { TableName, Key: key(1), ConditionExpression: "attribute_not_exists(id)" };
await assert.rejects(documents.delete(absent), low.ConditionalCheckFailedException);
const removal = { Delete: { TableName, Key: key(3) } };
await assert.rejects(documents.transactWrite({ TransactItems: [removal, { ConditionCheck: absent }] }), (error) => {
  assert.ok(error instanceof low.TransactionCanceledException);
  assert.match(error.message, /Transaction cancelled/);
  assert.deepEqual(error.CancellationReasons.map((it) => it.Code), ["None", "ConditionalCheckFailed"]);
  return true;
});
await documents.transactWrite({ TransactItems: [removal] });
await assert.rejects(client.describeTable({ TableName: "missing" }), low.ResourceNotFoundException);

const stranger = new low.DynamoDB({ ...options, credentials: { accessKeyId, secretAccessKey: "wrong" } });
await assert.rejects(stranger.listTables({}), { name: "InvalidSignatureException" });
