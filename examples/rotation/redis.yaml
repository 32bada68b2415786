# Redis and a client share a Secret. The server accepts both of its keys, and clients use `password`.
apiVersion: v1
kind: Secret
metadata:
  name: redis
  annotations:
    rollcall/stages: "1"
stringData:
  password: first
  previous: first
---
apiVersion: v1
kind: Service
metadata:
  name: redis
spec:
  selector: {app: redis}
  ports: [{port: 6379}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: redis
  annotations:
    reloader.stakater.com/auto: "true"
spec:
  serviceName: redis
  selector:
    matchLabels: {app: redis}
  template:
    metadata:
      labels: {app: redis}
    spec:
      containers:
        - name: redis
          image: redis:7-alpine
          command: [redis-server, --save, "", --user, default, "on", ">$(password)", ">$(previous)", "~*", +@all]
          envFrom:
            - secretRef: {name: redis}
          readinessProbe:
            tcpSocket: {port: 6379}
            periodSeconds: 1
          resources:
            requests: {cpu: 10m}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: client
  annotations:
    reloader.stakater.com/auto: "true"
    rollcall/after: statefulset/redis
    rollcall/track-keys: "true" # So that revoking `previous` does not restart it.
spec:
  selector:
    matchLabels: {app: client}
  template:
    metadata:
      labels: {app: client}
    spec:
      containers:
        - name: client
          image: redis:7-alpine
          command: [sh, -c, "trap exit TERM; while true; do redis-cli -h redis ping; sleep 1; done"]
          env:
            - name: REDISCLI_AUTH
              valueFrom:
                secretKeyRef: {name: redis, key: password}
          resources:
            requests: {cpu: 10m}
