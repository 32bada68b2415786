# Rendered from chart/ by `make manifests`. Change the chart, not this file.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: "rollcall-exporter"
  namespace: "rollcall"
  labels:
    app.kubernetes.io/component: exporter
    app.kubernetes.io/instance: rollcall
    app.kubernetes.io/name: rollcall
    app.kubernetes.io/version: 0.3.0
spec:
  replicas: 1
  revisionHistoryLimit: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: "rollcall"
      app.kubernetes.io/instance: "rollcall"
      app.kubernetes.io/component: exporter
  template:
    metadata:
      labels:
        app.kubernetes.io/component: exporter
        app.kubernetes.io/instance: rollcall
        app.kubernetes.io/name: rollcall
        app.kubernetes.io/version: 0.3.0
    spec:
      serviceAccountName: "rollcall-exporter"
      enableServiceLinks: false
      containers:
        - name: exporter
          image: "dev.local/rollcall:0.3.0"
          imagePullPolicy: IfNotPresent
          args:
            - exporter
            - --concurrency=8
            - "--log-level=info"
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            - name: RELOADER_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            - name: RELOADER_DEPLOYMENT_NAME
              value: rollcall-exporter
          ports:
            - name: http
              containerPort: 9090
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet:
              path: /live
              port: http
            failureThreshold: 6
            initialDelaySeconds: 10
            periodSeconds: 20
            timeoutSeconds: 10
          resources:
            requests:
              cpu: 10m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            seccompProfile:
              type: RuntimeDefault
          volumeMounts:
            - name: rollcall-tmp
              mountPath: /tmp
      volumes:
        - name: rollcall-tmp
          emptyDir: {}
