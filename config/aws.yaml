# Fans the topic `orders` out to SQS and SNS. Set AWS_ACCOUNT_ID, and make the queues and the topic first.
# Credentials come from the AWS SDK's usual chain, and need sqs:SendMessage and sns:Publish.

data_dir: ./weir-data

topics:
  orders: { partitions: 6, retention: 90d }

routes:
  # Each destination goes at its own pace: an outage of one holds up no other.
  order-fanout:
    from: orders
    to:
      - sqs: https://sqs.eu-west-1.amazonaws.com/${AWS_ACCOUNT_ID}/email
      - sns: arn:aws:sns:eu-west-1:${AWS_ACCOUNT_ID}:orders

  # On a FIFO queue the record's key is the message group, and keeps its order.
  fraud-checks:
    from: orders
    start: earliest
    when:
      headers: { region: [eu, us] }
      body: { total: [{ numeric: [">", 100] }] }
    to:
      - sqs: https://sqs.eu-west-1.amazonaws.com/${AWS_ACCOUNT_ID}/fraud.fifo
    dead_letter: orders.dead
