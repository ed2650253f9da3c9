use proptest::prelude::*;

use super::*;

/// Arguments are written with bars between them.
fn arguments(line: &str) -> String {
    mask_arguments(&Vec::from_iter(line.split('|').map(str::as_bytes))).join("|")
}

/// In each line, what stands in «» is masked, and nothing else. `$X` is a random key.
#[track_caller]
fn assert_masks(mask: fn(&str) -> String, lines: &str) {
    let mut wrong = Vec::new();
    for line in lines.lines().map(|line| line.trim().replace("$X", "q7Zk2Lw9xT4bVn8RfA3sD6hJ")) {
        let parts = line.split(['«', '»']).enumerate();
        let expected: String =
            parts.map(|(index, part)| if index % 2 == 0 { part } else { "***" }).collect();
        let masked = mask(&line.replace(['«', '»'], ""));
        wrong.extend((masked != expected).then(|| format!("{line}\n  became {masked}")));
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

/// An argument is known as a secret by its name, wherever that stands.
#[test]
fn masks_named_arguments() {
    assert_masks(
        arguments,
        r#"--hf-token|«abc»|--lr|3|--password=«a b&c»|--token|«-abc»
        +logger.wandb.api_key=«abc»|--dbPassword|«é»|-Dssl.keyStorePassword=«abc»
        env|AWS_SECRET_ACCESS_KEY=«a/b»|DB_PASS=«c»|PGPASSWORD=«d»|API_KEY_PROD=«e»|HF_TOKEN2=«f»
        --openai_key|«abc»|--acme-key|«$X»|--key=«$X»|--api_keys|«a,b»|--use_auth_token|«$X»
        --opts|HF_TOKEN|«abc»|SOLVER.LR|0.1|wandb.api_key|«abc»|DATA.DB_PASSWORD|«abc»
        aws|configure|set|aws_secret_access_key|«abc»
        docker|run|-e|HF_TOKEN=«a b»|--env=DB_PASSWORD=«abc»
        sh|-c|HF_TOKEN=«abc» run --secret «'x y'» --opts HF_TOKEN «abc1» -v
        python train.py --token «abc» --lr 3
        {"apiKey": «"abc"», "lr": 3}|{\"token\":«\"abc\"»}
        -H|Authorization: Bearer «abc»|-H|X-Api-Key:«abc»|-H|Cookie: «a=b; c=d»
        --data=https://h/x?sig=«abc»&part=2&key=«$X»&X-Amz-Signature=«abc»
        --slack_webhook|«https://h/abc»|--webhook-url=«https://h/abc»"#,
    );
}

/// Some commands take a password after one letter.
#[test]
fn masks_the_passwords_of_known_commands() {
    assert_masks(
        arguments,
        "curl|-u|name:«abc»|-sSu|a@b.org:«abc»|-uname:«abc»|--user=name:«a/b»|--proxy-user|a:«b»
        sh|-c|curl -u 'name:«abc»' https://h
        mysql|-h|db|-p«abc»|runs
        sshpass|-p|«abc»|ssh|-p|22|host
        docker|login|-u|name|-p|«abc»|nvcr.io
        redis-cli|-h|db|-a|«abc»
        wandb|login|--relogin|«0123456789abcdef0123456789abcdef01234567»",
    );
}

/// A URL keeps its host, in every kind of text.
#[test]
fn masks_urls() {
    for mask in [arguments, mask_text, mask_source] {
        assert_masks(
            mask,
            "postgres://user:«p@ss»@db/runs
            s3://name:«a/b+c»@store.example.org/bucket
            https://name:«a@b/c#d»@example.org/repo.git@main
            mongodb://name:«12/34»@db.example.org/runs
            https://«abc»@example.org/repo
            https://«$X:x-oauth-basic»@example.org
            redis://:«abc»@a:6379,redis://:«def»@b:6379
            name:«abc»@proxy.example.org:3128
            https://hooks.slack.com/services/«T0/B0/abc»
            https://discord.com/api/webhooks/«1/abc»
            https://a.webhook.office.com/webhookb2/«a@b/IncomingWebhook/c»
            https://api.telegram.org/bot«1:abc/sendMessage»
            https://chat.example.org/hooks/«$X»
            git+https://example.org/a/b@main ssh://git@example.org/a http://node1:8080/a@b
            docker://ubuntu:22.04@sha256:0a1b tcp://[::1]:29500 https://example.org/hooks/pre.py",
        );
    }
}

/// A secret with no name is known by its issuer's form.
#[test]
fn masks_known_forms() {
    for prefix in ["hf_", "ghp_", "sk-proj-", "xoxb-", "eyJ", "glpat-", "gsk_", "AIza"] {
        assert_masks(arguments, &format!("-x|«{prefix}$X»|https://«{prefix}$X»@h"));
        assert_masks(mask_source, &format!("load('«{prefix}$X»')"));
    }
    assert_masks(mask_text, &format!("«AKIA{}»", "A1".repeat(8)));
    let [begin, end] = ["BEGIN", "END"].map(|word| format!("-----{word} PRIVATE KEY-----"));
    assert_eq!(mask_text(&format!("{begin}\nab\ncd\n{end}")), format!("{begin}***{end}"));
}

/// What a training job is commonly given stays as it is.
#[test]
fn leaves_ordinary_arguments() {
    assert_masks(
        arguments,
        "python|-u|train.py|--max_tokens|4097|--label_key|species|--tokenizer=gpt2|--eos_token|</s>
        --use_auth_token|--bypass|1|--no-auth|x|--metric-key=loss|--key|eval_f1|--reward_key|score
        --use_auth_token|True|--token_file|/run/token|--password-stdin|x|--forward_pass|fused
        tcp://node1:29500|hf_datasets_cache_for_run_12345|/data/task-0123456789abcdefghijk
        --revision|0123456789abcdef0123456789abcdef01234567|sk-learn-baseline-with-all-features
        docker|run|-u|1000:1000|-e|HF_TOKEN|image|-p|80:80|-u|http://host/a|PWD=/home/a
        --opts|MODEL.KEY|backbone|DATA.LABEL_KEY|species||--s3_key|data/train.tar|gcloud|auth|list
        sh|-c|run --token $HF_TOKEN --key=${KEY}|python|-c|token = tokens[i]",
    );
}

/// In code, a string can be a secret, and a variable cannot.
#[test]
fn masks_source_lines() {
    assert_masks(
        mask_source,
        r#"login(token=«"abc"», add=True)
        password = «'a \' b'»  # secret=«abc»
        api_key: str = «"abc"»
        os.environ["HF_TOKEN"] = «"abc"»
        os.environ.setdefault("WANDB_API_KEY", «"abc"»)
        parser.add_argument("--token", type=str, default=«"abc"»)
        token = «"hunter2"»; wandb.login(key=«"$X"»)
        get(url, auth=("name", «"abc"»), headers={"Authorization": «"Bearer abc"»})
        run(["tool", "--password", «"abc"», "-u", "name:«abc»"])
        os.system("HF_TOKEN=«abc» tool --api-key «abc»")
        assert password == «"abc"»
        token = tokens[i]
        key = batch["id"]
        login(token=args.token, password=pw, api_key=os.environ["API_KEY"])
        if token == "(" or key == "input_ids": pad_token = "[PAD]"
        print("token: ", token, "password=" + password, f"secret={secret}")
        headers = {"Authorization": f"Bearer {token}", "token": token}
        f = np.vectorize(g, signature="(n)->(n)"); password.encode("latin1")
        rows.sort(key=lambda row: row["password"])
        def connect(password: str, token: Optional[str] = None):
        fields = ["password", "email"]; names = ("HF_TOKEN", "API_KEY")"#,
    );
}

/// A message keeps its words.
#[test]
fn masks_messages() {
    assert_masks(
        mask_text,
        r#"cannot connect with password=«my_secret», retrying
        Incorrect API key provided: «$X».
        401 for {'token': «'abc'», 'step': 3} with Bearer «$X»
        Command '['tool', '--token', «'abc'»]' returned non-zero exit status 1.
        the password is «hunter2»
        <password>«a b»</password>
        Assertion `token == eos && key != 0' failed.
        unexpected token: foo; HF_TOKEN is not set; pass --token to log in
        Missing key "model.layers.0.self_attn.q_proj.weight" in Token::parse
        login(token=args.token, api_key=api_key)
        free(): invalid pointer: 0x00007f3a12c04010"#,
    );
}

/// A cut leaves no half of a secret.
#[test]
fn drops_what_a_cut_went_through() {
    assert_eq!(mask_cut_text("cannot get https://name:hunte"), "cannot get…");
    assert_eq!(mask_cut_text("token=abc password='a b"), "token=*** password=***…");
}

proptest! {
    /// No mix of the pieces that it looks for makes it panic, or changes the number of arguments.
    #[test]
    fn takes_any_text(
        text in r#"(token|key|--password|Bearer |https://|-u|mysql|-p|é|[a1=:@/"'\\ \x00,(<>#]){0,30}"#
    ) {
        _ = (mask_text(&text), mask_source(&text), mask_cut_text(&text));
        let masked = mask(text.as_bytes(), Syntax::Arguments);
        prop_assert_eq!(masked.matches('\0').count(), text.matches('\0').count());
    }
}
