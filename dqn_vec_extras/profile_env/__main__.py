from dqn_vec_extras.profile_env import main

if __name__ == "__main__":
    main()
