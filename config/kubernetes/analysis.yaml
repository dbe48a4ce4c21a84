# Checks experiments for harm, and rolls them back. It has no listener to probe: ShadowlaneExperimentUnwatched
# in ../alerts.yaml fires when it stops working.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shadowlane-analysis
spec:
  replicas: 1
  minReadySeconds: 120 # the old pod goes on checking for harm while the new one reads its experiments
  selector:
    matchLabels: {app.kubernetes.io/name: shadowlane, app.kubernetes.io/component: analysis}
  template:
    metadata:
      labels: {app.kubernetes.io/name: shadowlane, app.kubernetes.io/component: analysis}
    spec:
      containers:
        - name: shadowlane
          image: shadowlane
          args: [serve, --role, analysis]
          resources:
            requests: {cpu: 500m, memory: 1Gi}
