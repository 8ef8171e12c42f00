# An agent with wipsnap beside it, for Kubernetes 1.29 or later. Set the two images and the remote.
# For one entry per tool call, the agent's image needs the wipsnap program and `wipsnap install --user`.
apiVersion: v1
kind: Pod
metadata:
  name: agent
spec:
  restartPolicy: Never
  # Room for the last snapshot and the last push.
  terminationGracePeriodSeconds: 90
  # One user and the same paths in both containers, so that hooks reach the watcher.
  securityContext: { runAsUser: 1000, runAsGroup: 1000, fsGroup: 1000 }
  initContainers:
    - name: wipsnap
      image: wipsnap
      # This makes it a sidecar: it starts before the agent and stops after it.
      restartPolicy: Always
      args: [watch, --json, --discover, /workspace, --metrics, "0.0.0.0:9464"]
      env:
        - { name: WIPSNAP_HOME, value: /snapshots/wipsnap }
        - name: WIPSNAP_REMOTE
          valueFrom: { secretKeyRef: { name: wipsnap, key: remote } }
      ports:
        - { name: metrics, containerPort: 9464 }
      volumeMounts: &volumes
        - { name: workspace, mountPath: /workspace }
        - { name: snapshots, mountPath: /snapshots }
  containers:
    - name: agent
      image: your-agent
      # With this, what any program destroys outside the project is kept too. Without it, name only the agent.
      command: [wipsnap, run, --everywhere, --, your-agent]
      workingDir: /workspace
      env:
        - { name: WIPSNAP_HOME, value: /snapshots/wipsnap }
      volumeMounts: *volumes
  volumes:
    - { name: workspace, emptyDir: {} }
    - { name: snapshots, emptyDir: {} }
