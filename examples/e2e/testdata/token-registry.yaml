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
  relativeurls: true
auth:
  token:
    realm: https://{{.Host}}/token
    service: {{.Service}}
    issuer: {{.Service}}
    rootcertbundle: {{.Dir}}/cert.pem
