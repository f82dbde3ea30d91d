name: orders
catalog: lake
table: orders.csv
options: {delimiter: ","}
columns:
  - order_id
  - area: region
  - price: price * 100
  - total: price * __self.quantity
  - created_at
filter: status = 'active' AND (year(created_at) = 2025 OR total > 10)
limit: 1000
