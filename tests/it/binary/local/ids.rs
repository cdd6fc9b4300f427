//! The mark that each new log puts in its ids.

use super::*;

async fn first_id(feed: &dyn Feed) -> String {
    peek(feed, None).await[0].id.as_ref().unwrap().to_string()
}

#[tokio::test]
async fn a_log_keeps_its_ids_and_a_new_log_of_its_name_repeats_none() {
    let (monday, tuesday) = (Scratch::new(), Scratch::new());
    publish(&monday.feed, 0..1).await;
    publish(&tuesday.feed, 0..1).await;
    let id = first_id(&monday.feed).await;
    let mark = id.strip_prefix("log@").unwrap().strip_suffix(":0").unwrap();
    assert!(
        mark.len() == 6 && mark.bytes().all(|byte| byte.is_ascii_alphanumeric()),
        "{id}"
    );
    assert_eq!(first_id(&monday.reopened()).await, id);
    assert_ne!(first_id(&tuesday.feed).await, id);
}
