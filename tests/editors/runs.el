;;; runs.el --- Real dap-mode or dape runs the entries of launch.json  -*- lexical-binding: t; -*-

;; $CLIENT says which.  cudap.el is loaded already.

(require 'ert)

(defconst test-client (intern (getenv "CLIENT")))
(require test-client)
(setq cudap-program (getenv "CUDAP")
      inhibit-message t)
(defconst test-project default-directory)
(defvar test-stops 0)

(defun test-by-client (dap-mode dape)
  "Call the command DAP-MODE or DAPE as a user would."
  (call-interactively (if (eq test-client 'dape) dape dap-mode)))

(if (eq test-client 'dape)
    (add-hook 'dape-display-source-hook (lambda () (cl-incf test-stops)))
  (require 'dap-ui)
  (setq dap-auto-configure-features nil)
  (add-hook 'dap-stack-frame-changed-hook (lambda (_) (cl-incf test-stops))))

(defun test-text (buffer)
  (if (get-buffer buffer) (with-current-buffer buffer (buffer-substring-no-properties (point-min) (point-max))) ""))

(defun test-output ()
  (test-text (if (eq test-client 'dape) "*dape-repl*" (dap--debug-session-output-buffer (dap--cur-session)))))

(defmacro test-await (condition)
  `(let ((deadline (+ (float-time) 30)))
     (while (not ,condition)
       (when (> (float-time) deadline)
         (ert-fail (list ',condition (test-text "*cudap*") (test-text "*Messages*") (ignore-errors (test-output)))))
       (accept-process-output nil 0.005))))

(defmacro test-to-stop (&rest body)
  "Run BODY, and wait until the client shows the stop that follows."
  `(let ((before test-stops))
     ,@body
     (test-await (> test-stops before))))

(defun test-answer (command &rest arguments)
  "Return what COMMAND shows for ARGUMENTS."
  (when (get-buffer "*cudap*") (kill-buffer "*cudap*"))
  (apply command arguments)
  (test-await (get-buffer "*cudap*"))
  (test-text "*cudap*"))

(defun test-line ()
  "The source line that the client shows."
  (let ((line (if (eq test-client 'dape)
                  (plist-get (dape--current-stack-frame (dape--live-connection 'stopped)) :line)
                (gethash "line" (dap--debug-session-active-frame (dap--cur-session))))))
    (with-current-buffer (window-buffer (cl-find-if (lambda (window) (buffer-file-name (window-buffer window)))
                                                    (window-list)))
      (save-excursion
        (goto-char (point-min))
        (forward-line (1- line))
        (string-trim (thing-at-point 'line t))))))

(defun test-value (name)
  "The value of NAME in the frame that the client shows."
  (test-answer #'cudap--console name))

(defun test-start (&rest choices)
  "Run `cudap-debug' up to the first stop, and answer its prompts with the start of each of CHOICES."
  (let ((default-directory test-project)
        (completing-read-function (lambda (_ collection &rest _) (car (all-completions (pop choices) collection)))))
    (test-to-stop (call-interactively #'cudap-debug))))

(defun test-await-end ()
  (test-await (not (if (eq test-client 'dape) dape--connections (dap--session-running (dap--cur-session))))))

(defun test-remove-breakpoints ()
  (test-by-client #'dap-breakpoint-delete-all #'dape-breakpoint-remove-all))

(defun test-run-to-call (name)
  (find-file (expand-file-name "wide_grid.cu" (getenv "SOURCES")))
  (goto-char (point-min))
  (search-forward "@call")
  (test-by-client #'dap-breakpoint-toggle #'dape-breakpoint-toggle)
  (test-start name)
  (should (string-suffix-p "@call" (test-line)))
  (should (equal (test-value "i") "0")))

(defun test-finish ()
  (test-remove-breakpoints)
  (test-by-client #'dap-continue #'dape-continue)
  (test-await-end)
  (should (string-search "cudaSuccess, 0 wrong" (test-output)))
  (should-not (string-search "no effect" (test-output))))

(ert-deftest command-lines ()
  (let ((json-object-type 'plist) (cudap-program "cudap"))
    (seq-doseq (case (json-read-file (expand-file-name "commands.json" (getenv "TESTS"))))
      (if (plist-get case :command)
          (should (equal (vconcat (cudap--command (plist-get case :keys))) (plist-get case :command)))
        (should (string-search (plist-get case :refusal)
                               (cadr (should-error (cudap--command (plist-get case :keys)) :type 'user-error))))))))

(ert-deftest launch-json-as-people-write-it ()
  (let ((file (expand-file-name "odd.json" test-project))
        (coding-system-for-write 'utf-8-with-signature-dos))
    (write-region "// \"\n{\"configurations\": [/* , ] */\n{\"type\": \"cudap\", \"args\": [\"//,]\\\"\", // x\n],},\n],}" nil file)
    (should (equal (cudap--entries file) '((:type "cudap" :args ["//,]\""]))))
    (write-region "/*\n*/ {\n\"a\" 1}" nil file)
    (should (string-search "odd.json:3:" (cadr (should-error (cudap--entries file) :type 'user-error))))))

(ert-deftest a-whole-run ()
  (test-run-to-call "Grid (cudap)")
  (test-remove-breakpoints)
  (test-to-stop (should (string-search "block (0,0,0) thread (41,0,0)" (test-answer #'cudap-focus "block 0 thread 41"))))
  (should (equal (test-value "i") "41"))
  (should (equal (test-answer #'cudap-block "i") "threadIdx.x; min 0, max 63; 64 of 256 threads"))
  (should (equal (test-answer #'cudap-warp "n") "1024; 32 of 32 threads"))
  (should (string-suffix-p "64 of 1,024 threads" (test-answer #'cudap-grid "threadIdx.x")))
  (should (string-search "(256,1,1)" (test-answer #'cudap-info "kernels")))
  (should (string-search "outside" (test-answer #'cudap-focus "block 9")))

  ;; By itself dap-mode would stay on a host thread when the focus moves.
  (when (eq test-client 'dap-mode)
    (let ((host (seq-find (lambda (thread) (string-prefix-p "Host" (gethash "name" thread)))
                          (gethash "threads" (dap-request (dap--cur-session) "threads")))))
      (test-to-stop (dap--select-thread-id (dap--cur-session) (gethash "id" host) t))))
  (test-to-stop (cudap-focus "block 0 thread 1"))
  (should (equal (test-value "i") "1"))
  (test-to-stop (cudap-find "i == 0"))
  (test-to-stop (test-by-client #'dap-next #'dape-next))
  (should (equal (list (test-line) (test-value "scaled")) '("float sum = 0.0f;" "0")))
  (test-finish))

(ert-deftest over-ssh ()
  (write-region "" nil (getenv "SSH_LOG"))
  (test-run-to-call "Over ssh")
  (test-finish)
  (with-temp-buffer
    (insert-file-contents (getenv "SSH_LOG"))
    (should (equal (buffer-string) "-T -o BatchMode=yes -p 2222 -- box ~/'it'\\''s here/cudap' dap\n"))))

(ert-deftest through-a-server ()
  ;; dap-mode drops the connection at the program's end, and the second run must not be taken for the first.
  (dotimes (_ 2)
    (test-run-to-call "Through a server")
    (test-finish)))

(ert-deftest a-dump ()
  (test-start "Dump")
  (should (string-suffix-p "@write" (test-line)))
  (should (equal (test-value "i") "777"))
  (should (string-search "64 GiB past `data`" (test-answer #'cudap-why)))
  (test-by-client #'dap-disconnect #'dape-disconnect-quit)
  (test-await-end))

(ert-deftest the-clients-own-command ()
  (let ((read-file-name-function (lambda (&rest _) (getenv "DUMP")))
        (completing-read-function (lambda (&rest _) "cudap: open a core dump")))
    (if (eq test-client 'dape)
        (test-to-stop (dape (dape--config-eval 'cudap `(:core "" :sourceMap (:/src ,(getenv "SOURCES"))))))
      (test-to-stop (call-interactively #'dap-debug))))
  (should (equal (test-value "i") "777"))
  (test-by-client #'dap-disconnect #'dape-disconnect-quit)
  (test-await-end))

(ert-deftest attaching-to-a-picked-process ()
  (let ((waiter (make-process :name "waiter" :buffer "*waiter*" :command (list (getenv "WAITER")) :noquery t)))
    (unwind-protect
        (progn (test-await (string-search "ready" (test-text "*waiter*")))
               (test-start "Attach" (format "%d " (process-id waiter)))
               (should (equal (test-value "marker") "4242"))
               (test-by-client #'dap-disconnect #'dape-disconnect-quit)
               (test-await-end))
      (delete-process waiter))))

(let ((inhibit-message nil))
  (ert-run-tests-batch-and-exit))
