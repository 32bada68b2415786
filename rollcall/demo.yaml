# A Deployment that restarts when its ConfigMap changes. To see it roll:
#   kubectl patch configmap greeting -p '{"data": {"GREETING": "Good evening"}}'
apiVersion: v1
kind: ConfigMap
metadata:
  name: greeting
data:
  GREETING: Hello
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  annotations:
    reloader.stakater.com/auto: "true"
spec:
  replicas: 1
  selector:
    matchLabels:
      app: web
  template:
    metadata:
      labels:
        app: web
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: web
          image: busybox:1.37
          command: [sh, -c, 'echo "$GREETING"; sleep infinity']
          envFrom:
            - configMapRef:
                name: greeting
