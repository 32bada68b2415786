# nginx takes a renewed certificate, or a new config, with no restart. It needs the Secret web-tls.
apiVersion: v1
kind: ConfigMap
metadata:
  name: web
data:
  nginx.conf: |
    pid /tmp/nginx.pid;
    events {}
    http {
      server {
        listen 8443 ssl;
        ssl_certificate /etc/tls/tls.crt;
        ssl_certificate_key /etc/tls/tls.key;
        location / { return 200 "hello"; }
      }
    }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  annotations:
    reloader.stakater.com/auto: "true"
    rollcall/action: reload
    rollcall/reload-command: nginx -s reload
spec:
  replicas: 2
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
        - name: nginx
          image: nginx:1.27-alpine
          command: [nginx, -g, daemon off;]
          readinessProbe:
            tcpSocket: {port: 8443}
            periodSeconds: 2
          resources:
            requests: {cpu: 10m}
          volumeMounts: # Whole volumes, since a subPath never changes in a running pod.
            - {name: config, mountPath: /etc/nginx}
            - {name: tls, mountPath: /etc/tls}
      volumes:
        - name: config
          configMap: {name: web}
        - name: tls
          secret: {secretName: web-tls}
