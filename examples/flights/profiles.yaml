default:
  catalogs:
    lake: {type: filesystem, path: ./data}
    out: {type: filesystem, path: ./out, format: parquet}
