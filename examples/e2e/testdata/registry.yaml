version: 0.1
log:
  level: error
  accesslog:
    disabled: true
storage:
  filesystem:
    rootdirectory: {{.Dir}}/storage
http:
  addr: {{.Backend}}
