# Rendered from chart/ by `make manifests`. Change the chart, not this file.
apiVersion: serving.knative.dev/v1
kind: Service
metadata:
  name: "rollcall-handler"
  namespace: "rollcall"
  labels:
    app.kubernetes.io/component: handler
    app.kubernetes.io/instance: rollcall
    app.kubernetes.io/name: rollcall
    app.kubernetes.io/version: 0.3.0
    networking.knative.dev/visibility: cluster-local
spec:
  template:
    metadata:
      labels:
        app.kubernetes.io/component: handler
        app.kubernetes.io/instance: rollcall
        app.kubernetes.io/name: rollcall
        app.kubernetes.io/version: 0.3.0
      annotations:
        autoscaling.knative.dev/max-scale: "4"
        autoscaling.knative.dev/min-scale: "0"
    spec:
      serviceAccountName: "rollcall-handler"
      enableServiceLinks: false
      containerConcurrency: 16
      timeoutSeconds: 120
      containers:
        - name: handler
          image: "dev.local/rollcall:0.3.0"
          imagePullPolicy: IfNotPresent
          args:
            - handler
            - --threads=16
            - "--log-level=info"
          ports:
            - name: http1
              containerPort: 8080
          readinessProbe:
            httpGet:
              path: /readyz
          livenessProbe:
            httpGet:
              path: /healthz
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
