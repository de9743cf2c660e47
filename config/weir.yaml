# Fans the topic `orders` out to two of Weir's own queues. It needs no AWS account.
# Every setting is in docs/configuration.md.

data_dir: ./weir-data

topics:
  orders: { partitions: 6, retention: 30d }

routes:
  # Every order.
  order-emails:
    from: orders
    to:
      - queue: email

  # Only orders whose JSON body has a total above 100.
  fraud-checks:
    from: orders
    when:
      body: { total: [{ numeric: [">", 100] }] }
    to:
      - queue: fraud
