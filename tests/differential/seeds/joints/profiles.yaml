default:
  catalogs:
    - {name: lake, type: filesystem, options: {path: ./data}}
    - name: out
      type: sqlite
      path: ${OUT:-out.sqlite}
  engines: [{name: local, type: duckdb, catalogs: [lake, out]}]
  default_engine: local
