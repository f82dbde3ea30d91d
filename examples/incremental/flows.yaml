connections:
  - {name: inbox, connection_type: file, format: csv, configure: {base_path: inbox}}
  - {name: lake, connection_type: file, format: parquet, configure: {base_path: out}}
  - {name: mart, connection_type: database, format: sql, configure: {url: "sqlite:///out/mart.sqlite"}}

dataflows:
  - name: readings
    stage: bronze
    source:
      connection_name: inbox
      table: readings
      watermark_columns: [measured_at]
      filter_expression: status = 'ok'
    transform:
      additional_columns: [{column: level_m, expression: level_cm / 100}]
    destination:
      connection_name: lake
      table: readings
      partition_columns: [{column: day, expression: CAST(measured_at AS DATE)}]

  - name: latest_level
    stage: silver
    source: {connection_name: lake, table: readings, watermark_columns: [measured_at]}
    transform: {select_columns: [station, measured_at, level_m]}
    destination: {connection_name: mart, table: latest_level, load_type: merge_upsert, merge_keys: [station]}
